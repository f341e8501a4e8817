<!-- Only a list of what to fetch: tests/support/live/install-tools copies these jars into its folder. -->
<project xmlns="http://maven.apache.org/POM/4.0.0">
  <modelVersion>4.0.0</modelVersion>
  <groupId>cdclog</groupId>
  <artifactId>cassandra-4.0</artifactId>
  <version>1</version>
  <packaging>pom</packaging>
  <dependencies>
    <dependency>
      <groupId>org.apache.cassandra</groupId>
      <artifactId>cassandra-all</artifactId>
      <version>4.0.17</version>
    </dependency>
  </dependencies>
</project>
