"""python-etcd3 and etcd3gw, with the certificate in ./client. ../tests/cluster/etcd/libraries.rs runs this."""

import os
import unittest

import etcd3
import etcd3gw

PORT, CA = int(os.environ["PORT"]), os.environ["CA"]
FILES = {"ca_cert": CA, "cert_cert": "client/client.pem", "cert_key": "client/client-key.pem"}
# The requests library prefers this variable to the CA that etcd3gw gives it.
os.environ["REQUESTS_CA_BUNDLE"] = CA


class Grpc(unittest.TestCase):
    def setUp(self):
        self.client = etcd3.client("localhost", PORT, timeout=60, **FILES)
        self.addCleanup(self.client.close)

    def test_a_watcher_sees_a_transaction_and_the_end_of_a_lease(self):
        client, lease = self.client, self.client.lease(600)
        revision = client.put("grpc/a", "1", lease=lease).header.revision
        events, cancel = client.watch_prefix("grpc/", start_revision=revision)
        self.assertEqual([client.replace("grpc/a", "0", "2"), client.put_if_not_exists("grpc/b", "3")], [False, True])
        self.assertEqual([lease.refresh()[0].TTL, list(lease.keys)], [600, [b"grpc/a"]])
        lease.revoke()
        seen = [(type(event).__name__, event.key) for _, event in zip(range(3), events)]
        self.assertEqual(seen, [("PutEvent", b"grpc/a"), ("PutEvent", b"grpc/b"), ("DeleteEvent", b"grpc/a")])
        cancel()

    def test_a_lock_is_held_until_it_is_released(self):
        with self.client.lock("door") as lock:
            self.assertTrue(lock.is_acquired())
        self.assertFalse(lock.is_acquired())

    def test_the_leader_is_a_member(self):
        self.assertIn(self.client.status().leader.id, [member.id for member in self.client.members])


class Gateway(unittest.TestCase):
    def test_a_watcher_sees_a_write_and_a_lock_excludes_another(self):
        client = etcd3gw.client("localhost", PORT, protocol="https", timeout=60, **FILES)
        self.assertEqual([client.create("json/a", "1"), client.create("json/a", "2")], [True, False])
        self.assertEqual(client.watch_once("json/a", timeout=60, start_revision=1)["kv"]["value"], b"1")
        with client.lock("gate"):
            self.assertFalse(client.lock("gate").acquire())
        self.assertTrue(client.lock("gate").acquire())


unittest.main()
