import java.nio.charset.StandardCharsets;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.TimeoutException;
import org.apache.flink.configuration.Configuration;
import org.apache.flink.table.api.TableEnvironment;
import org.apache.flink.table.api.TableResult;

/**
 * Runs the SQL on standard input in an embedded Flink, given a limit in seconds and then KEY=VALUE settings.
 * Prints the seconds from each job's submission to its end, so start-up and planning do not count.
 */
public class FlinkJob {
    public static void main(String[] arguments) throws Exception {
        Map<String, String> settings = new HashMap<>();
        List.of("rest.address", "rest.bind-address", "jobmanager.bind-host", "jobmanager.rpc.address",
                        "taskmanager.bind-host", "taskmanager.host")
                .forEach(key -> settings.put(key, "127.0.0.1"));
        for (String argument : List.of(arguments).subList(1, arguments.length)) {
            int equals = argument.indexOf('=');
            settings.put(argument.substring(0, equals), argument.substring(equals + 1));
        }
        TableEnvironment flink = TableEnvironment.create(Configuration.fromMap(settings));
        for (String statement : new String(System.in.readAllBytes(), StandardCharsets.UTF_8).split(";")) {
            if (statement.startsWith("SET ")) {
                String[] setting = statement.substring("SET ".length()).split("=", 2);
                flink.getConfig().set(setting[0], setting[1]);
                continue;
            }
            TableResult result = flink.executeSql(statement);
            if (result.getJobClient().isEmpty()) {
                continue;
            }
            long submitted = System.nanoTime();
            try {
                result.await(Long.parseLong(arguments[0]), TimeUnit.SECONDS);
                System.out.println((System.nanoTime() - submitted) / 1e9);
            } catch (TimeoutException stopped) {
                System.err.println("Flink was stopped at its limit");
                System.out.println(arguments[0]);
                result.getJobClient().orElseThrow().cancel().get();
            }
            System.gc();
        }
        System.exit(0);
    }
}
