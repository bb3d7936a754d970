shop:
  target: test
  outputs:
    test:
      type: postgres
      host: 127.0.0.1
      port: "{{ env_var('PORT') | as_number }}"
      user: test
      password: ""
      dbname: plait
      schema: analytics
      threads: 4
