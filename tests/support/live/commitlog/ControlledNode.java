import java.nio.file.Files;
import java.nio.file.Path;
import java.nio.file.Paths;
import java.util.List;
import java.util.Map;
import org.apache.cassandra.db.commitlog.CommitLog;
import org.apache.cassandra.service.CassandraDaemon;
import org.apache.cassandra.service.StorageProxy;
import org.apache.cassandra.service.StorageService;

/** A node that needs no JMX: it does what the file `order` says, and then removes that file. */
public class ControlledNode {
    public static void main(String[] arguments) throws Exception {
        CassandraDaemon.main(arguments);
        Path order = Paths.get("order");
        while (true) {
            if (Files.exists(order)) {
                try {
                    obey(Files.readString(order).split(" "));
                } catch (Throwable failure) {
                    failure.printStackTrace();
                    Runtime.getRuntime().halt(1);
                }
                Files.delete(order);
            }
            Thread.sleep(20);
        }
    }

    private static void obey(String[] words) throws Exception {
        StorageService node = StorageService.instance;
        switch (words[0]) {
            case "sync":
                CommitLog.instance.sync(true);
                break;
            case "mark": // The writes would outlive the process, but the index does not move.
                CommitLog.instance.sync(false);
                break;
            case "complete":
                CommitLog.instance.forceRecycleAllSegments();
                CommitLog.instance.sync(true);
                break;
            case "compact":
                node.forceKeyspaceFlush(words[1], new String[0]);
                node.forceKeyspaceCompaction(false, words[1], new String[0]);
                break;
            case "hints":
                StorageProxy.instance.setHintedHandoffEnabled(words[1].equals("on"));
                break;
            case "await-peers":
                while (node.getLiveNodes().size() != Integer.parseInt(words[1]) || !node.getJoiningNodes().isEmpty())
                    Thread.sleep(50);
                break;
            case "read":
                SegmentListing.write(words[1], Paths.get("listing"));
                break;
            case "repair":
                repair(node, words[1]);
                break;
            default:
                throw new IllegalArgumentException(words[0]);
        }
    }

    private static void repair(StorageService node, String keyspace) throws Exception {
        int number = node.repairAsync(keyspace, Map.of("incremental", "false"));
        List<String> status;
        do {
            Thread.sleep(100);
            status = node.getParentRepairStatus(number);
        } while (status == null || status.get(0).equals("IN_PROGRESS"));
        if (!status.get(0).equals("COMPLETED")) throw new IllegalStateException(status.toString());
    }
}
