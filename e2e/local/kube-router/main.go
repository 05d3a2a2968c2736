// Command kube-router runs kube-router's NetworkPolicy controller alone, as k3s does. It takes kube-router's flags.
// The whole program also has routing, a service proxy and an AWS client, which would only lengthen the compile.
package main

import (
	"log"
	"sync"

	"github.com/cloudnativelabs/kube-router/v2/pkg/controllers/netpol"
	"github.com/cloudnativelabs/kube-router/v2/pkg/healthcheck"
	"github.com/cloudnativelabs/kube-router/v2/pkg/options"
	"github.com/spf13/pflag"
	core "k8s.io/client-go/informers/core/v1"
	networking "k8s.io/client-go/informers/networking/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/cache"
	"k8s.io/client-go/tools/clientcmd"
)

const allNamespaces = ""

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

func must[T any](value T, err error) T {
	check(err)
	return value
}

func main() {
	config := options.NewKubeRouterConfig()
	config.AddFlags(pflag.CommandLine)
	pflag.Parse()
	client := kubernetes.NewForConfigOrDie(must(clientcmd.BuildConfigFromFlags("", config.Kubeconfig)))

	never := make(chan struct{})
	watch := func(informer cache.SharedIndexInformer) cache.SharedIndexInformer {
		go informer.Run(never)
		return informer
	}
	byNamespace := func() cache.Indexers { return cache.Indexers{cache.NamespaceIndex: cache.MetaNamespaceIndexFunc} }
	pods := watch(core.NewPodInformer(client, allNamespaces, 0, byNamespace()))
	namespaces := watch(core.NewNamespaceInformer(client, 0, byNamespace()))
	policies := watch(networking.NewNetworkPolicyInformer(client, allNamespaces, 0, byNamespace()))
	cache.WaitForCacheSync(never, pods.HasSynced, namespaces.HasSynced, policies.HasSynced)

	iptables, ipsets, err := netpol.NewIPTablesHandlers(config)
	check(err)
	controller := must(netpol.NewNetworkPolicyController(client, config, pods, policies, namespaces, &sync.Mutex{}, iptables, ipsets))
	must(pods.AddEventHandler(controller.PodEventHandler))
	must(namespaces.AddEventHandler(controller.NamespaceEventHandler))
	must(policies.AddEventHandler(controller.NetworkPolicyEventHandler))

	heartbeats := make(chan *healthcheck.ControllerHeartbeat)
	var running sync.WaitGroup
	running.Add(1)
	go controller.Run(heartbeats, never, &running)
	// The controller blocks unless its heartbeats are read.
	for range heartbeats {
	}
}
