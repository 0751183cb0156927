package etcd

import (
	"encoding/json"
	"fmt"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"
	"go.etcd.io/etcd/client/v3/concurrency"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/encoding/gzip"
	"google.golang.org/grpc/status"
)

func TestClientFindsItsWay(t *testing.T) {
	client := owner(t, 0)
	check(client.Sync(ctx))
	same(t, len(client.Endpoints()), len(cluster.Nodes))
	members := must(client.MemberList(ctx)).Members
	for id, node := range cluster.Nodes {
		answer := must(client.Status(ctx, node.Url))
		same(t, answer.Header.MemberId, members[id].ID)
		same(t, strings.Contains(fmt.Sprint(members), fmt.Sprint("ID:", answer.Leader, " ")), true)
	}
	refusal := status.Convert(second(client.UserList(ctx)))
	same(t, refusal.Code(), codes.Unimplemented)
	same(t, refusal.Message(), "troika: /etcdserverpb.Auth/UserList is not implemented; Troika has no users or roles, so use `troika token`")

	anonymous := must(dial(t, "", 0))
	check(anonymous.Sync(ctx))
	same(t, len(anonymous.Endpoints()), len(cluster.Nodes))
	public := must(anonymous.Status(ctx, cluster.Nodes[0].Url))
	same(t, []any{public.Version, public.Header.Revision, public.DbSize}, []any{"3.5.13", int64(0), int64(0)})
}

func TestClientCompressesItsMessages(t *testing.T) {
	put := func(client *clientv3.Client, length int) error {
		request := &pb.PutRequest{Key: []byte("compressed"), Value: make([]byte, length)}
		return second(pb.NewKVClient(client.ActiveConnection()).Put(ctx, request, grpc.UseCompressor(gzip.Name)))
	}
	client := owner(t)
	for _, length := range []int{10, 1 << 20} {
		check(put(client, length))
		same(t, len(must(client.Get(ctx, "compressed")).Kvs[0].Value), length)
	}
	same(t, rpctypes.Error(put(client, 100<<20)), rpctypes.ErrRequestTooLarge)
	same(t, rpctypes.Error(put(must(dial(t, "")), 1<<20)), rpctypes.ErrUserEmpty)
}

func TestClientKeepsToItsToken(t *testing.T) {
	all := owner(t)
	grant := func(name, access string) *clientv3.Client {
		var created struct{ Token string }
		administer("POST", "tokens", fmt.Sprintf(`{"name": %q, "access": %q, "keys": "/app/"}`, name, access), &created)
		return must(dial(t, created.Token))
	}
	writer, reader, denied := grant("writer", "write"), grant("reader", "read"), rpctypes.ErrPermissionDenied
	same(t, second(dial(t, "a guess")), rpctypes.ErrAuthFailed)
	same(t, second(must(dial(t, "")).Get(ctx, "/app/a")), rpctypes.ErrUserEmpty)

	must(writer.Put(ctx, "/app/a", "1"))
	same(t, must(reader.Get(ctx, "/app/", clientv3.WithPrefix())).Count, int64(1))
	same(t, second(reader.Put(ctx, "/app/a", "2")), denied)
	same(t, second(reader.Grant(ctx, 60)), denied)
	same(t, second(writer.Put(ctx, "/apple", "2")), denied)
	same(t, second(writer.Get(ctx, "/app/", clientv3.WithFromKey())), denied)
	same(t, second(writer.Txn(ctx).Else(clientv3.OpDelete("/other")).Commit()), denied)
	same(t, second(writer.Compact(ctx, 1)), denied)
	refused := next(t, reader.Watch(ctx, "/other"))
	same(t, refused.Err().Error(), denied.Error())
	for _, foreign := range []string{"/a", "/z"} {
		lease := must(writer.Grant(ctx, 60)).ID
		must(writer.Put(ctx, "/app/b", "", clientv3.WithLease(lease)))
		must(all.Put(ctx, foreign, "", clientv3.WithLease(lease)))
		same(t, second(writer.Revoke(ctx, lease)), denied)
		same(t, second(reader.TimeToLive(ctx, lease, clientv3.WithAttachedKeys())), denied)
	}

	events := watch(t, reader, "/app/a")
	administer("DELETE", "tokens/reader", "", nil)
	must(all.Put(ctx, "/app/a", "secret"))
	ending := next(t, events)
	same(t, []any{ending.Canceled, len(ending.Events)}, []any{true, 0})
}

func TestClientReadsRangesFromTheCache(t *testing.T) {
	administer("PATCH", "settings", `{"cache_mode": "on"}`, nil)
	reader, writer := owner(t, 0), owner(t, 1)
	hits := func() int {
		var report struct{ Hits int }
		administer("GET", "cache", "", &report)
		return report.Hits
	}
	for round, before := 1, hits(); round < 20 || hits() < before+20; round++ {
		same(t, round < 1000, true)
		inside := must(writer.Put(ctx, fmt.Sprint("cached/", round), ""))
		answer := must(reader.Get(ctx, "cached/", clientv3.WithPrefix()))
		same(t, []int64{answer.Count, answer.Header.Revision}, []int64{int64(round), inside.Header.Revision})
		outside := must(writer.Put(ctx, "cached0", ""))
		answer = must(reader.Get(ctx, "cached/", clientv3.WithPrefix()))
		same(t, []int64{answer.Count, answer.Header.Revision}, []int64{int64(round), outside.Header.Revision})
	}
}

func TestClientMeetsTheSizeLimits(t *testing.T) {
	client, long := owner(t), func(letter string) string { return strings.Repeat(letter, 1536*1024-100) }
	events := watch(t, client, "long/", clientv3.WithPrefix(), clientv3.WithPrevKV(), clientv3.WithFragment())
	for _, key := range []string{"long/1", "long/2", "long/3"} {
		must(client.Put(ctx, key, long("a")))
	}
	same(t, string(must(client.Put(ctx, "long/1", long("b"), clientv3.WithPrevKV())).PrevKv.Value), long("a"))
	same(t, second(client.Put(ctx, "long/4", long("c")+strings.Repeat("c", 100))), rpctypes.ErrRequestTooLarge)
	must(client.Put(ctx, strings.Repeat("k", 64*1024), ""))
	same(t, status.Code(second(client.Put(ctx, strings.Repeat("k", 64*1024+1), ""))), codes.InvalidArgument)

	// The rest of each answer is read as of its own step.
	get := clientv3.OpGet("long/", clientv3.WithPrefix())
	answers := must(client.Txn(ctx).Then(get, clientv3.OpDelete("long/", clientv3.WithPrefix(), clientv3.WithPrevKV()), get).Commit()).Responses
	same(t, answers[0].GetResponseRange().Kvs, answers[1].GetResponseDeleteRange().PrevKvs)
	same(t, string(answers[0].GetResponseRange().Kvs[2].Value), long("a"))
	same(t, answers[2].GetResponseRange().Count, int64(0))
	told := gather(t, events, 7)
	same(t, []string{string(told[3].PrevKv.Value), string(told[3].Kv.Value), string(told[4].PrevKv.Value)}, []string{long("a"), long("b"), long("b")})

	operations := make([]clientv3.Op, 129)
	for index := range operations {
		operations[index] = clientv3.OpPut(fmt.Sprint("many/", index), "")
	}
	same(t, second(client.Txn(ctx).Then(operations...).Commit()), rpctypes.ErrTooManyOps)
	must(client.Txn(ctx).Then(operations[1:]...).Commit())
	wide := make([]clientv3.Op, 42)
	for depth := 0; depth < 3; depth++ {
		nested := clientv3.OpGet("a")
		if depth > 0 {
			nested = clientv3.OpTxn(nil, append([]clientv3.Op{}, wide...), nil)
		}
		for index := range wide {
			wide[index] = nested
		}
	}
	same(t, second(client.Txn(ctx).Then(wide...).Commit()), rpctypes.ErrTooManyOps)

	administer("PATCH", "settings", `{"storage_bytes": 1000}`, nil)
	same(t, second(client.Put(ctx, "more", "")), rpctypes.ErrNoSpace)
	same(t, len(must(client.AlarmList(ctx)).Alarms), 1)
	same(t, len(must(client.Status(ctx, cluster.Nodes[0].Url)).Errors), 1)
	same(t, must(client.Delete(ctx, "many/", clientv3.WithPrefix())).Deleted, int64(128))
	administer("PATCH", "settings", `{"storage_bytes": 1000000000}`, nil)
}

func TestClientIsToldOfProgress(t *testing.T) {
	t.Parallel()
	client := owner(t)
	quiet := watch(t, client, "quiet")
	written := must(client.Put(ctx, "loud", "")).Header.Revision
	check(client.RequestProgress(ctx))
	for _, channel := range []clientv3.WatchChan{quiet, watch(t, owner(t), "quiet", clientv3.WithProgressNotify())} {
		notice := next(t, channel)
		same(t, notice.IsProgressNotify() && notice.Header.Revision >= written, true)
	}
	must(client.Put(ctx, "quiet", "now"))
	same(t, string(gather(t, quiet, 1)[0].Kv.Value), "now")
}

func TestClientHoldsALease(t *testing.T) {
	t.Parallel()
	client := owner(t)
	kept := must(concurrency.NewSession(client, concurrency.WithTTL(5))).Lease()
	began, left := time.Now(), must(client.Grant(ctx, 7)).ID
	events := watch(t, client, "leased/", clientv3.WithPrefix(), clientv3.WithFilterPut())
	must(client.Put(ctx, "leased/kept", "", clientv3.WithLease(kept)))
	must(client.Put(ctx, "leased/left", "", clientv3.WithLease(left)))
	same(t, string(gather(t, events, 1)[0].Kv.Key), "leased/left")
	same(t, time.Since(began) >= 7*time.Second, true)
	same(t, must(client.TimeToLive(ctx, left)).TTL, int64(-1))
	same(t, second(client.KeepAliveOnce(ctx, left)), rpctypes.ErrLeaseNotFound)
	same(t, must(client.TimeToLive(ctx, kept, clientv3.WithAttachedKeys())).Keys, [][]byte{[]byte("leased/kept")})
}

func TestClientElectsAndTransacts(t *testing.T) {
	t.Parallel()
	client := owner(t)
	first, rival := must(concurrency.NewSession(client)), must(concurrency.NewSession(client))
	check(concurrency.NewElection(first, "office").Campaign(ctx, "first"))
	leaders, won := concurrency.NewElection(rival, "office").Observe(ctx), make(chan error)
	same(t, string(next(t, leaders).Kvs[0].Value), "first")
	go func() { won <- concurrency.NewElection(rival, "office").Campaign(ctx, "rival") }()
	check(first.Close())
	check(next(t, won))
	same(t, string(next(t, leaders).Kvs[0].Value), "rival")

	var counting sync.WaitGroup
	for worker := 0; worker < 20; worker++ {
		counting.Add(1)
		go func() {
			defer counting.Done()
			must(concurrency.NewSTM(client, func(stm concurrency.STM) error {
				count, _ := strconv.Atoi(stm.Get("count"))
				stm.Put("count", strconv.Itoa(count+1))
				return nil
			}))
		}()
	}
	counting.Wait()
	same(t, string(must(client.Get(ctx, "count")).Kvs[0].Value), "20")
}

func TestClientNeverLosesALeaseEarly(t *testing.T) {
	client := owner(t)
	events := watch(t, client, "timed/", clientv3.WithPrefix(), clientv3.WithFilterPut())
	asked := map[string]time.Time{}
	// Spread over a second, which is how far the agreed time lags at most.
	for round := 0; round < 6; round++ {
		key := fmt.Sprint("timed/", round)
		asked[key] = time.Now()
		must(client.Put(ctx, key, "", clientv3.WithLease(must(client.Grant(ctx, 5)).ID)))
		time.Sleep(170 * time.Millisecond)
	}
	for len(asked) > 0 {
		for _, event := range next(t, events).Events {
			same(t, time.Since(asked[string(event.Kv.Key)]) >= 5*time.Second, true)
			delete(asked, string(event.Kv.Key))
		}
	}
}

func TestClientStreamsWhatARangeReturns(t *testing.T) {
	client := owner(t)
	for key := 0; key < 30; key++ {
		must(client.Put(ctx, fmt.Sprint("streamed/", key), strings.Repeat("x", 200_000)))
	}
	connection := client.ActiveConnection()
	gateways[connection] = cluster.Nodes[0].Url
	for _, options := range []object{{}, {"limit": 11}, {"limit": 30}, {"keys_only": true}, {"count_only": true}} {
		options["key"], options["range_end"] = []byte("streamed/"), []byte("streamed0")
		want, kvs, parts := post(connection, "kv/range", options), []any(nil), 0
		var last struct {
			Result struct {
				Part object `json:"range_response"`
			}
		}
		response := send(connection, "kv/rangestream", options)
		for decoder := json.NewDecoder(response.Body); decoder.More(); parts++ {
			last.Result.Part = nil
			check(decoder.Decode(&last))
			more, _ := last.Result.Part["kvs"].([]any)
			kvs = append(kvs, more...)
		}
		whole, _ := want["kvs"].([]any)
		same(t, []any{kvs, last.Result.Part["count"], last.Result.Part["more"]}, []any{whole, "30", want["more"]})
		same(t, parts > 1 || len(options) > 2, true)
	}
}
