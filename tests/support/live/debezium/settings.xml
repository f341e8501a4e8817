<!-- Debezium's POMs name other repositories, but Central has all that is needed. -->
<settings>
  <mirrors>
    <mirror>
      <id>none</id>
      <mirrorOf>*,!central</mirrorOf>
      <url>file:///none</url>
    </mirror>
  </mirrors>
</settings>
