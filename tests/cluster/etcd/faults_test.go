package etcd

import (
	"context"
	"fmt"
	"sync/atomic"
	"testing"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"
	"go.etcd.io/etcd/client/v3/concurrency"
)

func persist(try func(context.Context) error) {
	for deadline := time.Now().Add(waitTimeout); ; time.Sleep(50 * time.Millisecond) {
		bounded, cancel := context.WithTimeout(ctx, 20*time.Second)
		err := try(bounded)
		cancel()
		if err == nil {
			return
		} else if time.Now().After(deadline) {
			panic(err)
		}
	}
}

func TestLockOutlastsFaults(t *testing.T) {
	var holders, overlaps, turns atomic.Int64
	var isOver atomic.Bool
	lock := func() *concurrency.Mutex {
		return concurrency.NewMutex(must(concurrency.NewSession(owner(t), concurrency.WithTTL(90))), "lock")
	}
	hold := func(mutex *concurrency.Mutex, meanwhile func()) {
		persist(mutex.Lock)
		overlaps.Add(holders.Add(1) - 1)
		meanwhile()
		holders.Add(-1)
		persist(mutex.Unlock)
		turns.Add(1)
	}
	awaitTurns := func() {
		goal := turns.Load() + 10
		persist(func(context.Context) error {
			if turns.Load() < goal {
				return fmt.Errorf("the lock stays with one holder")
			}
			return nil
		})
	}
	// A watcher on each node, so some must resume elsewhere.
	var watches []clientv3.WatchChan
	for node := range cluster.Nodes {
		client := owner(t, node)
		watches = append(watches, watch(t, client, "", clientv3.WithPrefix(), clientv3.WithRev(2)))
		client.SetEndpoints(cluster.Nodes[node].Url, cluster.Nodes[(node+1)%len(cluster.Nodes)].Url)
	}
	finished, own := make(chan bool), lock()
	for rival := 0; rival < 3; rival++ {
		go func(mutex *concurrency.Mutex) {
			for !isOver.Load() {
				hold(mutex, func() { time.Sleep(5 * time.Millisecond) })
			}
			finished <- true
		}(lock())
	}

	awaitTurns()
	hold(own, func() {
		order("kill the leader")
		order("revive it")
		order("restart another node")
	})
	awaitTurns()
	order("kill the leader")
	awaitTurns()
	isOver.Store(true)
	for rival := 0; rival < 3; rival++ {
		next(t, finished)
	}
	same(t, overlaps.Load(), int64(0))

	last := must(owner(t).Get(ctx, "lock")).Header.Revision
	for _, channel := range watches {
		for index, event := range gather(t, channel, int(last-1)) {
			same(t, event.Kv.ModRevision, int64(index+2))
		}
	}
}

func TestLeaseOutlastsALostQuorum(t *testing.T) {
	order("relay all links")
	client := owner(t, 0)
	began, lease := time.Now(), must(client.Grant(ctx, 8)).ID
	events := watch(t, client, "leased", clientv3.WithFilterPut())
	must(client.Put(ctx, "leased", "", clientv3.WithLease(lease)))
	other, late := owner(t, 0), make(chan clientv3.WatchChan, 1)
	order("cut all links")
	cut := time.Now()
	// The client authenticates for each new stream, and must not give this one up.
	time.AfterFunc(time.Second, func() {
		late <- other.Watch(ctx, "leased", clientv3.WithRev(1), clientv3.WithFilterPut())
	})
	// Enough requests to spread the clocks' readings over many batches.
	for time.Since(cut) < 14*time.Second {
		go client.Put(ctx, "meanwhile", "")
		time.Sleep(10 * time.Millisecond)
	}
	outage := time.Since(cut)
	order("mend all links")
	gather(t, events, 1)
	same(t, time.Since(began) >= outage+4*time.Second, true)
	gather(t, <-late, 1)
}

func TestLeaseOutlastsAColdStart(t *testing.T) {
	order("give a node a wrong clock")
	client := owner(t)
	began, lease := time.Now(), must(client.Grant(ctx, 12)).ID
	events := watch(t, client, "leased", clientv3.WithFilterPut())
	must(client.Put(ctx, "leased", "", clientv3.WithLease(lease)))
	stopped := time.Now()
	order("kill all")
	time.Sleep(14 * time.Second)
	outage := time.Since(stopped)
	order("revive all")
	gather(t, events, 1)
	same(t, time.Since(began) >= outage+8*time.Second, true)
}
