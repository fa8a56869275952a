import java.io.File;
import java.io.FileOutputStream;
import org.apache.hadoop.conf.Configuration;
import org.apache.hadoop.hdfs.MiniDFSCluster;
import org.apache.hadoop.yarn.conf.YarnConfiguration;
import org.apache.hadoop.yarn.server.MiniYARNCluster;

/** Runs HDFS and YARN on loopback, below the working folder, and writes their conf/ there. */
public class MiniCluster {
  public static void main(String[] arguments) throws Exception {
    Thread.currentThread().setUncaughtExceptionHandler((thread, error) -> {
      error.printStackTrace();
      Runtime.getRuntime().halt(1);
    });
    Configuration conf = new YarnConfiguration();
    conf.set(MiniDFSCluster.HDFS_MINIDFS_BASEDIR, new File("hdfs").getAbsolutePath());
    conf.set("dfs.replication", "1");
    conf.set("yarn.resourcemanager.bind-host", "127.0.0.1");
    conf.set("yarn.nodemanager.bind-host", "127.0.0.1");
    conf.set("yarn.nodemanager.disk-health-checker.enable", "false");
    conf.set("yarn.nodemanager.vmem-check-enabled", "false");
    conf.set("yarn.minicluster.yarn.nodemanager.resource.memory-mb", "12288");
    conf.set("yarn.resourcemanager.nodemanagers.heartbeat-interval-ms", "100");
    conf.set("yarn.scheduler.capacity.root.queues", "default");
    conf.set("yarn.scheduler.capacity.root.default.capacity", "100");
    conf.set("yarn.scheduler.capacity.maximum-am-resource-percent", "1");

    MiniDFSCluster hdfs = new MiniDFSCluster.Builder(conf).build();
    hdfs.waitActive();
    conf.set("fs.defaultFS", hdfs.getURI().toString());
    MiniYARNCluster yarn = new MiniYARNCluster("yarn", 1, 1, 1);
    yarn.init(conf);
    yarn.start();
    yarn.waitForNodeManagersToConnect(60_000);

    new File("conf").mkdir();
    Configuration shared = new Configuration(false);
    for (String name : new String[] {"address", "scheduler.address", "webapp.address"}) {
      name = "yarn.resourcemanager." + name;
      shared.set(name, yarn.getConfig().get(name));
    }
    shared.set("fs.defaultFS", hdfs.getURI().toString());
    shared.set("dfs.replication", "1");
    for (String name : new String[] {"core", "yarn"}) {
      try (FileOutputStream file = new FileOutputStream("conf/" + name + "-site.xml")) {
        shared.writeXml(file);
      }
    }
    System.out.println("ready at " + hdfs.getURI());
    Thread.sleep(Long.MAX_VALUE);
  }
}
