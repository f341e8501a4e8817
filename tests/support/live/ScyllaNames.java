import java.nio.ByteBuffer;
import java.nio.charset.StandardCharsets;
import java.util.List;
import java.util.Map;
import java.util.regex.Matcher;
import java.util.regex.Pattern;
import org.apache.cassandra.cql3.BatchQueryOptions;
import org.apache.cassandra.cql3.CQLStatement;
import org.apache.cassandra.cql3.QueryHandler;
import org.apache.cassandra.cql3.QueryOptions;
import org.apache.cassandra.cql3.QueryProcessor;
import org.apache.cassandra.cql3.statements.BatchStatement;
import org.apache.cassandra.cql3.statements.DescribeStatement;
import org.apache.cassandra.service.ClientState;
import org.apache.cassandra.service.QueryState;
import org.apache.cassandra.transport.Dispatcher.RequestTime;
import org.apache.cassandra.transport.messages.ResultMessage;
import org.apache.cassandra.utils.MD5Digest;

/**
 * Lets Cassandra answer the very queries that ScyllaDB would get. The generation tables are ordinary ones in
 * the keyspace scylla, and DESCRIBE shows a table's comment as its cdc option. It says that a keyspace has
 * tablets while any are announced.
 */
public class ScyllaNames implements QueryHandler {
    private static final QueryHandler CASSANDRA = QueryProcessor.instance;
    private static final Pattern CDC = Pattern.compile("cdc = false\\s+AND comment = '(\\{.*\\})'");

    private static String renamed(String query) {
        return query.replaceAll(
            "system_distributed\\.(?=cdc_generation_timestamps|cdc_streams_descriptions_v2)"
                + "|system\\.(?=cdc_timestamps |cdc_streams )",
            "scylla.");
    }

    public CQLStatement parse(String query, QueryState state, QueryOptions options) {
        return CASSANDRA.parse(renamed(query), state, options);
    }

    public ResultMessage.Prepared prepare(String query, ClientState state, Map<String, ByteBuffer> payload) {
        return CASSANDRA.prepare(renamed(query), state, payload);
    }

    public ResultMessage process(
            CQLStatement statement, QueryState state, QueryOptions options, Map<String, ByteBuffer> payload,
            RequestTime time) {
        ResultMessage result = CASSANDRA.process(statement, state, options, payload, time);
        if (statement instanceof DescribeStatement) {
            ((ResultMessage.Rows) result).result.rows.replaceAll(ScyllaNames::withCdcOption);
        }
        return result;
    }

    private static List<ByteBuffer> withCdcOption(List<ByteBuffer> row) {
        String cql = CDC.matcher(StandardCharsets.UTF_8.decode(row.get(3).duplicate()))
            .replaceAll(found -> Matcher.quoteReplacement("cdc = " + found.group(1).replace("''", "'")));
        if (cql.startsWith("CREATE KEYSPACE")) {
            boolean hasTablets = !QueryProcessor.executeInternal("SELECT * FROM scylla.cdc_timestamps").isEmpty();
            cql = cql.replace(";", " AND tablets = {'enabled': " + hasTablets + "};");
        }
        return List.of(row.get(0), row.get(1), row.get(2), ByteBuffer.wrap(cql.getBytes(StandardCharsets.UTF_8)));
    }

    public Prepared getPrepared(MD5Digest id) {
        return CASSANDRA.getPrepared(id);
    }

    public ResultMessage processPrepared(
            CQLStatement statement, QueryState state, QueryOptions options, Map<String, ByteBuffer> payload,
            RequestTime time) {
        return CASSANDRA.processPrepared(statement, state, options, payload, time);
    }

    public ResultMessage processBatch(
            BatchStatement statement, QueryState state, BatchQueryOptions options,
            Map<String, ByteBuffer> payload, RequestTime time) {
        return CASSANDRA.processBatch(statement, state, options, payload, time);
    }
}
