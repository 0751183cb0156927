import static java.nio.charset.StandardCharsets.UTF_8;
import static java.util.concurrent.TimeUnit.SECONDS;

import io.etcd.jetcd.ByteSequence;
import io.etcd.jetcd.Client;
import io.etcd.jetcd.Election;
import io.etcd.jetcd.election.LeaderResponse;
import io.etcd.jetcd.options.GetOption;
import io.etcd.jetcd.options.WatchOption;
import java.io.File;
import java.util.concurrent.LinkedBlockingQueue;

/** jetcd's watch, lock and election, with the certificate in ./client. The arguments are a CA and the nodes' URLs. */
public class JetcdTest {
  public static void main(String[] arguments) {
    try {
      Client client = Client.builder().endpoints(arguments[1].split(",")).authority("localhost")
          .sslContext(tls -> tls.trustManager(new File(arguments[0]))
              .keyManager(new File("client/client.pem"), new File("client/client-key.pem")))
          .build();
      watch(client);
      lock(client);
      elect(client);
      System.exit(0);
    } catch (Throwable failure) {
      // The client's threads would keep the program running.
      failure.printStackTrace();
      System.exit(1);
    }
  }

  static void watch(Client client) throws Exception {
    long revision = client.getKVClient().put(bytes("key"), bytes("1")).get().getHeader().getRevision();
    var seen = new LinkedBlockingQueue<String>();
    client.getWatchClient().watch(bytes("key"), WatchOption.builder().withRevision(revision).build(),
        response -> response.getEvents().forEach(event -> seen.add(event.getEventType().name())));
    client.getKVClient().delete(bytes("key")).get();
    same(seen.poll(60, SECONDS) + " " + seen.poll(60, SECONDS), "PUT DELETE");
  }

  static void lock(Client client) throws Exception {
    var first = client.getLockClient().lock(bytes("door"), lease(client)).get();
    var second = client.getLockClient().lock(bytes("door"), lease(client));
    awaitTwoKeys(client, "door/");
    same(second.isDone(), false);
    client.getLockClient().unlock(first.getKey()).get();
    same(second.get(60, SECONDS).getKey().startsWith(bytes("door/")), true);
  }

  static void elect(Client client) throws Exception {
    Election election = client.getElectionClient();
    var first = election.campaign(bytes("office"), lease(client), bytes("first")).get().getLeader();
    var seen = new LinkedBlockingQueue<Object>();
    election.observe(bytes("office"), new Election.Listener() {
      public void onNext(LeaderResponse leader) { seen.add(leader.getKv().getValue()); }
      public void onError(Throwable error) { seen.add(error); }
      public void onCompleted() { seen.add("the end"); }
    });
    same(seen.poll(60, SECONDS), bytes("first"));
    var second = election.campaign(bytes("office"), lease(client), bytes("second"));
    awaitTwoKeys(client, "office/");
    election.proclaim(first, bytes("still first")).get();
    same(seen.poll(60, SECONDS), bytes("still first"));
    same(second.isDone(), false);
    election.resign(first).get();
    second.get(60, SECONDS);
    same(seen.poll(60, SECONDS), bytes("second"));
    same(election.leader(bytes("office")).get().getKv().getValue(), bytes("second"));
  }

  static void awaitTwoKeys(Client client, String prefix) throws Exception {
    while (client.getKVClient().get(bytes(prefix), GetOption.builder().isPrefix(true).build()).get().getCount() < 2) {
      Thread.sleep(25);
    }
  }

  static long lease(Client client) throws Exception {
    return client.getLeaseClient().grant(600).get().getID();
  }

  static ByteSequence bytes(String text) {
    return ByteSequence.from(text, UTF_8);
  }

  static void same(Object got, Object expected) {
    if (!expected.equals(got)) throw new AssertionError("got " + got + ", expected " + expected);
  }
}
