// Replaces the package of k8s.io/apiserver that starts an etcd for each of its storage tests.
// ../tests/cluster/etcd/kubernetes_storage.rs starts and stops the clusters that this asks for.
package testserver

import (
	"encoding/json"
	"fmt"
	"os"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"
	"go.etcd.io/etcd/client/pkg/v3/transport"
	clientv3 "go.etcd.io/etcd/client/v3"
	"go.etcd.io/etcd/client/v3/kubernetes"
	"go.etcd.io/etcd/server/v3/embed"
	"go.uber.org/zap"
	storagetesting "k8s.io/apiserver/pkg/storage/testing"
)

var (
	asking  sync.Mutex
	answers = json.NewDecoder(os.Stdin)
)

// Tests use the result only to have progress notifications sent sooner than etcd's ten minutes.
func NewTestConfig(testing.TB) *embed.Config {
	return &embed.Config{}
}

func RunEtcd(t testing.TB, _ *embed.Config) *kubernetes.Client {
	asking.Lock()
	defer asking.Unlock()
	var cluster struct {
		Dir, Ca   string
		Endpoints []string
	}
	fmt.Println("START CLUSTER")
	require.NoError(t, answers.Decode(&cluster))
	t.Cleanup(func() { fmt.Println("STOP CLUSTER", cluster.Dir) })

	files := transport.TLSInfo{
		TrustedCAFile: cluster.Ca,
		CertFile:      cluster.Dir + "/client/client.pem",
		KeyFile:       cluster.Dir + "/client/client-key.pem",
	}
	tls, err := files.ClientConfig()
	require.NoError(t, err)
	client, err := kubernetes.New(clientv3.Config{TLS: tls, Endpoints: cluster.Endpoints, Logger: zap.NewNop()})
	require.NoError(t, err)
	t.Cleanup(func() { client.Close() })

	// Tests count the requests that a listing takes.
	lists := storagetesting.NewKubernetesRecorder(client.Kubernetes)
	client.KV, client.Kubernetes = storagetesting.NewKVRecorder(client.KV, lists), lists
	return client
}
