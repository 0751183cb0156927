// Tests of etcd's API with etcd's own client. The tests in ../tests/cluster/etcd start a
// cluster, and run one of these against it.
package etcd

import (
	"bufio"
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"os"
	"reflect"
	"strings"
	"testing"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"
	"go.uber.org/zap"
)

const waitTimeout = 2 * time.Minute

var cluster struct {
	Ca    string
	Token string
	Nodes []struct{ Url string }
}

var (
	trust   = &tls.Config{RootCAs: x509.NewCertPool()}
	answers = bufio.NewScanner(os.Stdin)
	ctx     = context.Background()
)

func TestMain(m *testing.M) {
	check(json.Unmarshal(must(os.ReadFile(os.Getenv("CLUSTER_FILE"))), &cluster))
	trust.RootCAs.AppendCertsFromPEM(must(os.ReadFile(cluster.Ca)))
	os.Exit(m.Run())
}

func check(err error) {
	if err != nil {
		panic(err)
	}
}

func must[T any](value T, err error) T {
	check(err)
	return value
}

func second[T any](_ T, err error) error {
	return err
}

func same(t *testing.T, got, want any) {
	t.Helper()
	if !reflect.DeepEqual(got, want) {
		t.Fatalf("got %.500v, want %.500v", got, want)
	}
}

// Has the test that started this one do something to the cluster, and returns when it is done.
func order(what string) {
	fmt.Println("ORDER", what)
	answers.Scan()
}

// To all nodes, unless some are given.
func dial(t *testing.T, token string, nodes ...int) (*clientv3.Client, error) {
	config := clientv3.Config{TLS: trust, Logger: zap.NewNop(), DialTimeout: waitTimeout, MaxCallSendMsgSize: 8 << 20}
	if token != "" {
		config.Username, config.Password = "anyone", token
	}
	for _, node := range nodes {
		config.Endpoints = append(config.Endpoints, cluster.Nodes[node].Url)
	}
	if len(nodes) == 0 {
		for _, node := range cluster.Nodes {
			config.Endpoints = append(config.Endpoints, node.Url)
		}
	}
	client, err := clientv3.New(config)
	if err == nil {
		t.Cleanup(func() { client.Close() })
	}
	return client, err
}

func owner(t *testing.T, nodes ...int) *clientv3.Client {
	return must(dial(t, cluster.Token, nodes...))
}

// As the owner, at node 0.
func administer(method, route, body string, answer any) {
	request := must(http.NewRequest(method, cluster.Nodes[0].Url+"/_troika/"+route, strings.NewReader(body)))
	request.Header.Set("Authorization", "Bearer "+cluster.Token)
	response := must((&http.Transport{TLSClientConfig: trust.Clone()}).RoundTrip(request))
	text := must(io.ReadAll(response.Body))
	if response.StatusCode >= 300 {
		panic(string(text))
	} else if answer != nil {
		check(json.Unmarshal(text, answer))
	}
}

func next[T any](t *testing.T, channel <-chan T) T {
	t.Helper()
	select {
	case value, isOpen := <-channel:
		same(t, isOpen, true)
		return value
	case <-time.After(waitTimeout):
		t.Fatal("nothing came")
		panic("unreachable")
	}
}

func gather(t *testing.T, watch clientv3.WatchChan, count int) (events []*clientv3.Event) {
	t.Helper()
	for len(events) < count {
		response := next(t, watch)
		check(response.Err())
		events = append(events, response.Events...)
	}
	same(t, len(events), count)
	return events
}

// Returns when the node has it.
func watch(t *testing.T, client *clientv3.Client, key string, options ...clientv3.OpOption) clientv3.WatchChan {
	channel := client.Watch(ctx, key, append(options, clientv3.WithCreatedNotify())...)
	same(t, next(t, channel).Created, true)
	return channel
}
