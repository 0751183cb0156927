package etcd

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"math/rand"
	"net/http"
	"os"
	"sort"
	"strconv"
	"strings"
	"testing"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/mvccpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"
	"go.uber.org/zap"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

// Up to twelve, etcd's sort keeps ties in their order.
var someKeys = []string{"\x00", "a", "a/1", "a/2", "a0", "b", "b/1", "b/2", "c", "d", "\xff"}

type dice struct {
	*rand.Rand
	revision int64
}

func (d dice) rarely() bool { return d.Intn(6) == 0 }

func (d dice) key() []byte {
	if d.Intn(100) == 0 {
		return nil
	}
	return []byte(someKeys[d.Intn(len(someKeys))])
}

func (d dice) end() []byte {
	if d.Intn(2) == 0 {
		return nil
	}
	return d.key()
}

func (d dice) value() []byte { return []byte([]string{"", "x", "y", "zz"}[d.Intn(4)]) }

func (d dice) lease() int64 { return 1 + d.Int63n(4) }

// Near the present one, on either side.
func (d dice) someRevision() int64 {
	if revision := d.revision + 2 - d.Int63n(40); revision > 0 {
		return revision
	}
	return 1
}

func (d dice) rareRevision() int64 {
	if d.rarely() {
		return d.someRevision()
	}
	return 0
}

func (d dice) get() *pb.RangeRequest {
	return &pb.RangeRequest{
		Key: d.key(), RangeEnd: d.end(), Limit: d.Int63n(5), Revision: d.rareRevision(), KeysOnly: d.rarely(), CountOnly: d.rarely(),
		SortOrder: pb.RangeRequest_SortOrder(d.Intn(3)), SortTarget: pb.RangeRequest_SortTarget(d.Intn(5)),
		MinModRevision: d.rareRevision(), MaxModRevision: d.rareRevision(),
		MinCreateRevision: d.rareRevision(), MaxCreateRevision: d.rareRevision(),
	}
}

// With at most one reason to be refused.
func (d dice) put() *pb.PutRequest {
	put := &pb.PutRequest{Key: d.key(), Value: d.value(), PrevKv: d.rarely()}
	switch d.Intn(16) {
	case 0, 1, 2:
		put.Lease = d.lease()
	case 3:
		put.IgnoreValue = true
	case 4:
		put.IgnoreLease, put.Lease = true, d.Int63n(2)
	}
	return put
}

func (d dice) del() *pb.DeleteRangeRequest {
	return &pb.DeleteRangeRequest{Key: d.key(), RangeEnd: d.end(), PrevKv: !d.rarely()}
}

func (d dice) compare() *pb.Compare {
	compare := &pb.Compare{Key: d.key(), RangeEnd: d.end(), Result: pb.Compare_CompareResult(d.Intn(4)), Target: pb.Compare_CompareTarget(d.Intn(5))}
	switch compare.Target {
	case pb.Compare_VERSION:
		compare.TargetUnion = &pb.Compare_Version{Version: d.Int63n(3)}
	case pb.Compare_CREATE:
		compare.TargetUnion = &pb.Compare_CreateRevision{CreateRevision: d.rareRevision()}
	case pb.Compare_MOD:
		compare.TargetUnion = &pb.Compare_ModRevision{ModRevision: d.someRevision()}
	case pb.Compare_VALUE:
		compare.TargetUnion = &pb.Compare_Value{Value: d.value()}
	case pb.Compare_LEASE:
		compare.TargetUnion = &pb.Compare_Lease{Lease: d.lease() - 1}
	}
	return compare
}

func (d dice) branch(depth int) (operations []*pb.RequestOp) {
	for count := d.Intn(4); count > 0; count-- {
		operation := &pb.RequestOp{}
		switch kind := d.Intn(8); {
		case kind < 3:
			operation.Request = &pb.RequestOp_RequestPut{RequestPut: d.put()}
		case kind == 3:
			// etcd stops if a put keeps the value of a key that a deletion without an end has taken.
			del := d.del()
			if string(del.RangeEnd) == "\x00" {
				del.RangeEnd = nil
			}
			operation.Request = &pb.RequestOp_RequestDeleteRange{RequestDeleteRange: del}
		case kind == 4 && depth > 0:
			operation.Request = &pb.RequestOp_RequestTxn{RequestTxn: d.txn(depth - 1)}
		default:
			operation.Request = &pb.RequestOp_RequestRange{RequestRange: d.get()}
		}
		operations = append(operations, operation)
	}
	return operations
}

func (d dice) txn(depth int) *pb.TxnRequest {
	txn := &pb.TxnRequest{Success: d.branch(depth), Failure: d.branch(depth)}
	for count := d.Intn(3); count > 0; count-- {
		txn.Compare = append(txn.Compare, d.compare())
	}
	return txn
}

type call func(*grpc.ClientConn) (any, error)

func (d dice) call() (any, call) {
	switch kind := d.Intn(44); {
	case kind < 12:
		request := d.put()
		return request, func(c *grpc.ClientConn) (any, error) { return pb.NewKVClient(c).Put(ctx, request) }
	case kind < 22:
		request := d.get()
		return request, func(c *grpc.ClientConn) (any, error) { return pb.NewKVClient(c).Range(ctx, request) }
	case kind < 32:
		request := d.txn(2)
		return request, func(c *grpc.ClientConn) (any, error) { return pb.NewKVClient(c).Txn(ctx, request) }
	case kind < 34:
		request := d.del()
		return request, func(c *grpc.ClientConn) (any, error) { return pb.NewKVClient(c).DeleteRange(ctx, request) }
	case kind == 34:
		request := &pb.CompactionRequest{Revision: d.someRevision(), Physical: true}
		return request, func(c *grpc.ClientConn) (any, error) { return pb.NewKVClient(c).Compact(ctx, request) }
	case kind == 35:
		request := &pb.LeaseGrantRequest{ID: d.lease(), TTL: 100_000}
		return request, func(c *grpc.ClientConn) (any, error) { return pb.NewLeaseClient(c).LeaseGrant(ctx, request) }
	case kind == 36:
		request := &pb.LeaseRevokeRequest{ID: d.lease()}
		return request, func(c *grpc.ClientConn) (any, error) { return pb.NewLeaseClient(c).LeaseRevoke(ctx, request) }
	case kind == 37:
		request := &pb.LeaseTimeToLiveRequest{ID: d.lease(), Keys: true}
		return request, func(c *grpc.ClientConn) (any, error) {
			answer := must(pb.NewLeaseClient(c).LeaseTimeToLive(ctx, request))
			sort.Slice(answer.Keys, func(a, b int) bool { return string(answer.Keys[a]) < string(answer.Keys[b]) })
			answer.TTL = (answer.TTL + 999) / 1000
			return answer, nil
		}
	case kind == 38:
		request := &pb.LeaseKeepAliveRequest{ID: d.lease()}
		return request, func(c *grpc.ClientConn) (any, error) {
			stream := must(pb.NewLeaseClient(c).LeaseKeepAlive(ctx))
			defer stream.CloseSend()
			check(stream.Send(request))
			return stream.Recv()
		}
	case kind == 39:
		request := &pb.LeaseLeasesRequest{}
		return request, func(c *grpc.ClientConn) (any, error) {
			leases := must(pb.NewLeaseClient(c).LeaseLeases(ctx, request)).Leases
			sort.Slice(leases, func(a, b int) bool { return leases[a].ID < leases[b].ID })
			return leases, nil
		}
	case kind == 40:
		request := object{"name": []byte("lock"), "lease": d.lease()}
		return request, func(c *grpc.ClientConn) (any, error) {
			locked := post(c, "lock/lock", request)
			return []object{locked, post(c, "lock/unlock", object{"key": locked["key"]})}, nil
		}
	case kind == 41:
		request := object{"name": []byte("election"), "lease": d.lease(), "value": d.value()}
		return request, func(c *grpc.ClientConn) (any, error) {
			answers := []object{post(c, "election/campaign", request)}
			leader := object{"leader": answers[0]["leader"]}
			for _, step := range []string{"proclaim", "resign", "proclaim", "resign"} {
				answers = append(answers, post(c, "election/leader", object{"name": request["name"]}), post(c, "election/"+step, leader))
			}
			return answers, nil
		}
	default:
		request := &pb.WatchCreateRequest{Key: d.key(), RangeEnd: d.end(), StartRevision: d.someRevision(), PrevKv: !d.rarely()}
		if d.rarely() {
			request.Filters = append(request.Filters, pb.WatchCreateRequest_FilterType(d.Intn(2)))
		}
		return request, func(c *grpc.ClientConn) (any, error) { return replay(c, request, d.revision), nil }
	}
}

type object = map[string]any

// The JSON gateway of each connection's server.
var gateways = map[*grpc.ClientConn]string{}

// For the calls that the Go client has no stubs for.
func send(connection *grpc.ClientConn, route string, body object) *http.Response {
	request := must(http.NewRequest("POST", gateways[connection]+"/v3/"+route, bytes.NewReader(must(json.Marshal(body)))))
	if request.URL.Scheme == "https" {
		request.Header.Set("Authorization", cluster.Token)
	}
	return must((&http.Transport{TLSClientConfig: trust.Clone(), DisableKeepAlives: true}).RoundTrip(request))
}

func post(connection *grpc.ClientConn, route string, body object) (answer object) {
	response := send(connection, route, body)
	defer response.Body.Close()
	check(json.NewDecoder(response.Body).Decode(&answer))
	if response.StatusCode != http.StatusOK {
		return object{"message": answer["message"]}
	}
	answer["header"] = answer["header"].(object)["revision"]
	return answer
}

// What a watch tells of the past. A write and a deletion of its first key mark the end.
func replay(connection *grpc.ClientConn, request *pb.WatchCreateRequest, present int64) any {
	bounded, cancel := context.WithTimeout(ctx, waitTimeout)
	defer cancel()
	stream := must(pb.NewWatchClient(connection).Watch(bounded))
	check(stream.Send(&pb.WatchRequest{RequestUnion: &pb.WatchRequest_CreateRequest{CreateRequest: request}}))
	created := must(stream.Recv())
	if created.Canceled {
		return created
	}
	key := request.Key
	if key == nil {
		key = []byte{0}
	}
	for round := 0; round < 2; round++ {
		must(pb.NewKVClient(connection).Put(ctx, &pb.PutRequest{Key: key}))
		must(pb.NewKVClient(connection).DeleteRange(ctx, &pb.DeleteRangeRequest{Key: key}))
	}
	var events []*mvccpb.Event
	for {
		response := must(stream.Recv())
		if response.Canceled {
			return response.CompactRevision
		}
		for _, event := range response.Events {
			// etcd 3.4 loses the deletions of the very revision that it has compacted to.
			if event.Type == mvccpb.PUT || event.Kv.ModRevision > request.StartRevision {
				events = append(events, event)
			}
			if event.Kv.ModRevision > present+2 {
				return events
			}
		}
	}
}

// Without what names the server.
func describe(answer any, err error) string {
	if err != nil {
		return err.Error()
	}
	if headed, has := answer.(interface{ GetHeader() *pb.ResponseHeader }); has {
		*headed.GetHeader() = pb.ResponseHeader{Revision: headed.GetHeader().Revision}
	}
	return string(must(json.Marshal(answer)))
}

// etcd 3.7 reads keys without values from its index, which has no leases. Troika does as 3.5 does.
func dropLeasesOfBareKeys(request, answer any) {
	switch request := request.(type) {
	case *pb.RangeRequest:
		if request.GetKeysOnly() && request.SortTarget != pb.RangeRequest_VALUE {
			for _, kv := range answer.(*pb.RangeResponse).Kvs {
				kv.Lease = 0
			}
		}
	case *pb.TxnRequest:
		txn, branch := answer.(*pb.TxnResponse), request.GetFailure()
		if txn.GetSucceeded() {
			branch = request.Success
		}
		for index, operation := range branch {
			dropLeasesOfBareKeys(operation.GetRequestRange(), txn.Responses[index].GetResponseRange())
			dropLeasesOfBareKeys(operation.GetRequestTxn(), txn.Responses[index].GetResponseTxn())
		}
	}
}

func TestAnswersAgreeWithEtcd(t *testing.T) {
	etcd := must(clientv3.New(clientv3.Config{Endpoints: []string{os.Getenv("ETCD_URL")}, Logger: zap.NewNop()}))
	defer etcd.Close()
	persist(func(bounded context.Context) error { return second(etcd.Get(bounded, "a")) })
	troika, seed := owner(t), int64(must(strconv.Atoi(os.Getenv("SEED"))))
	gateways[etcd.ActiveConnection()], gateways[troika.ActiveConnection()] = os.Getenv("ETCD_URL"), cluster.Nodes[0].Url
	version := must(etcd.Status(ctx, os.Getenv("ETCD_URL"))).Version
	d, refusals := dice{Rand: rand.New(rand.NewSource(seed))}, map[string]bool{}
	for step := 0; step < must(strconv.Atoi(os.Getenv("STEPS"))); step++ {
		d.revision = must(etcd.Get(ctx, "a")).Header.Revision
		request, call := d.call()
		answer, err := call(etcd.ActiveConnection())
		refusals[fmt.Sprint(err)] = true
		own, refusal := call(troika.ActiveConnection())
		if strings.HasPrefix(version, "3.7.") && refusal == nil {
			dropLeasesOfBareKeys(request, own)
		}
		// Of a Txn's two faults, etcd 3.7 reports the first. 3.5 and Troika report the put's.
		_, isTxn := request.(*pb.TxnRequest)
		isAboutPut := errors.Is(refusal, rpctypes.ErrGRPCLeaseNotFound) || errors.Is(refusal, rpctypes.ErrGRPCKeyNotFound)
		if strings.HasPrefix(version, "3.7.") && isTxn && isAboutPut && status.Code(err) == codes.OutOfRange {
			continue
		}
		if want, got := describe(answer, err), describe(own, refusal); got != want {
			t.Fatalf("seed %d, step %d: %T %s\netcd:   %s\nTroika: %s", seed, step, request, must(json.Marshal(request)), want, got)
		}
	}
	same(t, len(refusals) >= 9, true)
}
