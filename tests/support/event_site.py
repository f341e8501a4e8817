"""A warehouse without a JVM, whose table ks.t is exported as change events."""

from cdclog.sinks.destinations.files import Folder
from tests.support.event_consumer import from_lines
from tests.support.local_site import LocalSite
from tests.support.scripts import START, command, parse_jsonl


class EventSite(LocalSite):
    def run(self, *statements, **options):
        self.publish("\n".join(statements), START + (self.files + 1) * 10**6, **options)

    def export(self, *words):
        return command("export", "ks.t", "--to", "debezium", "--warehouse", self.root, *words)

    def events(self, *words):
        code, out, err = self.export(*words)
        assert code == 0, err
        return list(from_lines(out))

    def resume(self):
        """Exports to the folder `out`, and returns what that added."""
        before = len(self.topic())
        code, _, err = self.export("--output", self.root.parent / "out")
        assert code == 0, err
        return self.topic()[before:]

    def topic(self):
        files = sorted((self.root.parent / "out").glob("*.jsonl"))
        return list(from_lines("".join(file.read_text() for file in files)))

    def state(self):
        return parse_jsonl(command("state", "ks.t", "--format", "jsonl", "--warehouse", self.root)[1])


def fail_at(monkeypatch, fatal):
    """The attempt with this number sends its events, and dies before it can record that."""
    real = Folder.send

    def send(folder, batch, attempt):
        count = real(folder, batch, attempt)
        if attempt == fatal:
            raise OSError("unplugged")
        return count

    monkeypatch.setattr(Folder, "send", send)


CDC = "WITH cdc = {'enabled': true};"
TABLE = f"CREATE TABLE ks.t (p int, c int, s int STATIC, v int, PRIMARY KEY (p, c)) {CDC}"


def insert(c, v, at, p=0, using=""):
    return f"INSERT INTO ks.t (p, c, v) VALUES ({p}, {c}, {v}) USING TIMESTAMP {at}{using};"
