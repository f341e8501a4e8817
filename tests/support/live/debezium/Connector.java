package io.debezium.connector.cassandra;

import io.debezium.config.Configuration;
import io.debezium.connector.cassandra.metrics.CassandraStreamingMetrics;
import io.debezium.connector.cassandra.transforms.CassandraTypeDeserializer;
import java.io.File;

/**
 * The standalone connector without its HTTP server, which can only listen on every interface.
 * The arguments are its properties and the folder of segments.
 */
public class Connector {
    public static void main(String[] arguments) throws Exception {
        var settings = new CassandraConnectorConfig(Configuration.load(new File(arguments[0])));
        var parts = new ComponentFactoryStandalone();
        var types = new Cassandra5TypeProvider();
        CassandraTypeDeserializer.init(
                types.deserializers(), settings.getDecimalMode(), settings.getVarIntMode(), types.baseTypeForReversedType());
        var node = new DefaultCassandraConnectorContext(
                settings,
                new CassandraConnectorTask.Cassandra5SchemaLoader(),
                new CassandraConnectorTask.Cassandra5SchemaChangeListenerProvider(),
                parts.offsetWriter(settings));
        var counts = new CassandraStreamingMetrics(node);
        var reader = new Cassandra5CommitLogSegmentReader(node, counts);
        var segments = new CommitLogIdxProcessor(node, counts, reader, new File(arguments[1]));
        CassandraConnectorTask.init(settings, parts).initProcessorGroup(node, parts.recordEmitter(node), segments).start();
    }
}
