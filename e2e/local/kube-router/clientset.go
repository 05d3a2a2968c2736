// Package kubernetes replaces client-go's clientset with one for the two API groups that the controller reads.
// The other fifty groups would take half of the compile.
package kubernetes

import (
	core "k8s.io/client-go/kubernetes/typed/core/v1"
	networking "k8s.io/client-go/kubernetes/typed/networking/v1"
	"k8s.io/client-go/rest"
)

type Interface interface {
	CoreV1() core.CoreV1Interface
	NetworkingV1() networking.NetworkingV1Interface
}

type clientset struct {
	core       core.CoreV1Interface
	networking networking.NetworkingV1Interface
}

func (c clientset) CoreV1() core.CoreV1Interface                   { return c.core }
func (c clientset) NetworkingV1() networking.NetworkingV1Interface { return c.networking }

func NewForConfigOrDie(config *rest.Config) Interface {
	return clientset{core.NewForConfigOrDie(config), networking.NewForConfigOrDie(config)}
}
