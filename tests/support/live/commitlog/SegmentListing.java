import java.io.IOException;
import java.io.PrintWriter;
import java.nio.ByteBuffer;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.StringJoiner;
import org.apache.cassandra.db.ClusteringPrefix;
import org.apache.cassandra.db.DeletionTime;
import org.apache.cassandra.db.LivenessInfo;
import org.apache.cassandra.db.Mutation;
import org.apache.cassandra.db.commitlog.CommitLogDescriptor;
import org.apache.cassandra.db.commitlog.CommitLogReadHandler;
import org.apache.cassandra.db.commitlog.CommitLogReader;
import org.apache.cassandra.db.partitions.PartitionUpdate;
import org.apache.cassandra.db.rows.Cell;
import org.apache.cassandra.db.rows.ColumnData;
import org.apache.cassandra.db.rows.ComplexColumnData;
import org.apache.cassandra.db.rows.RangeTombstoneMarker;
import org.apache.cassandra.db.rows.Row;
import org.apache.cassandra.db.rows.Unfiltered;
import org.apache.cassandra.db.rows.UnfilteredRowIterator;
import org.apache.cassandra.utils.ByteBufferUtil;

/** What Cassandra's own reader finds in a segment for the tables with CDC: a `Part` of parts.py on each line. */
public class SegmentListing implements CommitLogReadHandler {
    private final PrintWriter out;
    private String update;

    private SegmentListing(PrintWriter out) {
        this.out = out;
    }

    static void write(String segment, Path listing) throws Exception {
        Class<?> file;
        try {
            file = Class.forName("org.apache.cassandra.io.util.File");
        } catch (ClassNotFoundException before41) {
            file = java.io.File.class;
        }
        try (PrintWriter out = new PrintWriter(Files.newBufferedWriter(listing))) {
            CommitLogReader.class.getMethod("readCommitLogSegment", CommitLogReadHandler.class, file, boolean.class)
                .invoke(new CommitLogReader(), new SegmentListing(out), file.getConstructor(String.class).newInstance(segment), false);
        }
    }

    public boolean shouldSkipSegmentOnError(CommitLogReadException error) throws IOException {
        throw error;
    }

    public void handleUnrecoverableError(CommitLogReadException error) throws IOException {
        throw error;
    }

    public void handleMutation(Mutation mutation, int size, int end, CommitLogDescriptor descriptor) {
        int start = end - size - 12; // An entry has a size and two checksums too.
        for (PartitionUpdate own : mutation.getPartitionUpdates()) {
            if (!own.metadata().params.cdc || own.metadata().isCounter()) continue;
            String table = own.metadata().keyspace + "." + own.metadata().name;
            update = "\"" + table + "\"," + start + "," + hex(own.partitionKey().getKey());
            try (UnfilteredRowIterator contents = own.unfilteredIterator()) {
                deletion("partition delete", "[]", null, contents.partitionLevelDeletion());
                row(contents.staticRow());
                while (contents.hasNext()) {
                    Unfiltered next = contents.next();
                    if (next.isRow()) row((Row) next);
                    else bound((RangeTombstoneMarker) next);
                }
            }
        }
    }

    private void bound(RangeTombstoneMarker marker) {
        String prefix = hex(marker.clustering());
        if (marker.isClose(false))
            deletion(marker.closeIsInclusive(false) ? "end inclusive" : "end exclusive", prefix, null, marker.closeDeletionTime(false));
        if (marker.isOpen(false))
            deletion(marker.openIsInclusive(false) ? "start inclusive" : "start exclusive", prefix, null, marker.openDeletionTime(false));
    }

    private void row(Row row) {
        String key = hex(row.clustering());
        LivenessInfo marker = row.primaryKeyLivenessInfo();
        if (!marker.isEmpty())
            part("marker", key, null, null, null, marker.timestamp(), marker.ttl(), marker.isExpiring() ? marker.localExpirationTime() : 0);
        deletion("row delete", key, null, row.deletion().time());
        for (ColumnData data : row) {
            if (data.column().isSimple()) {
                cell(key, (Cell<?>) data);
                continue;
            }
            deletion("collection tombstone", key, data, ((ComplexColumnData) data).complexDeletion());
            for (Cell<?> element : (ComplexColumnData) data) cell(key, element);
        }
    }

    private void cell(String key, Cell<?> cell) {
        long local = cell.isTombstone() || cell.isExpiring() ? cell.localDeletionTime() : 0;
        ByteBuffer path = cell.path() == null ? null : cell.path().get(0);
        part(cell.isTombstone() ? "dead cell" : "live cell", key, cell, path, cell.buffer(), cell.timestamp(), cell.ttl(), local);
    }

    private void deletion(String kind, String key, ColumnData data, DeletionTime time) {
        if (!time.isLive()) part(kind, key, data, null, null, time.markedForDeleteAt(), 0, 0);
    }

    private void part(String kind, String key, ColumnData data, ByteBuffer path, ByteBuffer value, long time, int ttl, long local) {
        String column = data == null ? "null" : "\"" + data.column().name + "\"";
        out.println("[" + String.join(",", update, key, "\"" + kind + "\"", column, hex(path), hex(value), "" + time, "" + ttl, "" + local) + "]");
    }

    private static String hex(ClusteringPrefix<?> prefix) {
        StringJoiner values = new StringJoiner(",", "[", "]");
        for (int n = 0; n < prefix.size(); n++) values.add(hex(prefix.bufferAt(n)));
        return values.toString();
    }

    private static String hex(ByteBuffer bytes) {
        return bytes == null ? "null" : "\"" + ByteBufferUtil.bytesToHex(bytes) + "\"";
    }
}
