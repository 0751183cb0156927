package etcd

import (
	"context"
	"fmt"
	"strings"
	"testing"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	clientv3 "go.etcd.io/etcd/client/v3"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
)

func TestCrowd(t *testing.T) {
	const watchers, keysEach = 1000, 100
	writer, value := owner(t), strings.Repeat("v", 256)
	var watches []clientv3.WatchChan
	for len(watches) < watchers {
		for client, own := owner(t, 0), 0; own < 10; own++ {
			watches = append(watches, watch(t, client, fmt.Sprintf("crowd/%03d/", len(watches)), clientv3.WithPrefix()))
		}
	}
	for group := range watches {
		puts := make([]clientv3.Op, keysEach)
		for key := range puts {
			puts[key] = clientv3.OpPut(fmt.Sprintf("crowd/%03d/%02d", group, key), value)
		}
		must(writer.Txn(ctx).Then(puts...).Commit())
	}
	for group, channel := range watches {
		same(t, string(gather(t, channel, keysEach)[99].Kv.Key), fmt.Sprintf("crowd/%03d/99", group))
	}
	reader := owner(t, 0)
	all := must(reader.Get(ctx, "crowd/", clientv3.WithPrefix()))
	same(t, []int{len(all.Kvs), int(all.Count)}, []int{watchers * keysEach, watchers * keysEach})
	latest := must(reader.Get(ctx, "crowd/", clientv3.WithLastRev()...))
	same(t, []any{string(latest.Kvs[0].Key), latest.More}, []any{"crowd/999/00", true})
}

func TestWatcherThatStopsReading(t *testing.T) {
	// With fixed windows, the library takes no more than it is asked for.
	connection := must(grpc.Dial(strings.TrimPrefix(cluster.Nodes[0].Url, "https://"), grpc.WithInitialWindowSize(1<<16),
		grpc.WithInitialConnWindowSize(1<<16), grpc.WithTransportCredentials(credentials.NewTLS(trust))))
	defer connection.Close()
	signedIn, cancel := context.WithCancel(metadata.AppendToOutgoingContext(ctx, "token", cluster.Token))
	defer cancel()
	deaf := must(pb.NewWatchClient(connection).Watch(signedIn))
	check(deaf.Send(&pb.WatchRequest{RequestUnion: &pb.WatchRequest_CreateRequest{CreateRequest: &pb.WatchCreateRequest{Key: []byte("flood")}}}))
	same(t, must(deaf.Recv()).Created, true)

	client, writes := owner(t, 0), 0
	events := watch(t, client, "flood")
	for began := time.Now(); writes < 30; writes++ {
		must(client.Put(ctx, "flood", strings.Repeat("v", 100_000)))
		gather(t, events, 1)
		if writes == 10 {
			began = time.Now()
		} else if writes == 20 {
			time.Sleep(15*time.Second - time.Since(began))
		}
	}
	for version := int64(1); ; {
		response, err := deaf.Recv()
		if err != nil {
			same(t, status.Code(err), codes.Unavailable)
			same(t, status.Convert(err).Message(), "troika: cancelled, as the client has stopped reading")
			return
		}
		for _, event := range response.Events {
			same(t, event.Kv.Version == version && version < int64(writes), true)
			version++
		}
	}
}
