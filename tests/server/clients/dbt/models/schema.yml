sources:
  - name: sales
    tables:
      - name: orders

models:
  - name: orders
    columns:
      - name: id
        data_tests: [unique, not_null]
      - name: region
        data_tests:
          - relationships:
              arguments: { to: ref('regions'), field: region }
