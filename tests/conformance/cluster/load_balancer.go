package main

import (
	"context"
	"fmt"
	"io"
	"log"
	"math/rand/v2"
	"net"
	"strconv"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/cache"
)

// loadBalancer stands in for a cloud's load balancers. It gives each Service of the type LoadBalancer an address, and
// relays connections from there to the Service's ready endpoints.
type loadBalancer struct {
	client    *kubernetes.Clientset
	slices    cache.Store
	addresses map[types.UID]string
	// By Service, and then by the name and number of the port.
	listeners map[types.UID]map[servicePort]net.Listener
}

type servicePort struct {
	name   string
	number int32
}

func startLoadBalancer(ctx context.Context, client *kubernetes.Clientset) {
	slices, sliceInformer := cache.NewInformerWithOptions(cache.InformerOptions{
		ListerWatcher: cache.NewListWatchFromClient(client.DiscoveryV1().RESTClient(), "endpointslices", "", fields.Everything()),
		ObjectType:    &discoveryv1.EndpointSlice{},
		Handler:       cache.ResourceEventHandlerFuncs{},
	})
	b := &loadBalancer{client, slices, map[types.UID]string{}, map[types.UID]map[servicePort]net.Listener{}}
	balanced := fields.OneTermEqualSelector("spec.type", string(corev1.ServiceTypeLoadBalancer))
	_, serviceInformer := cache.NewInformerWithOptions(cache.InformerOptions{
		ListerWatcher: cache.NewListWatchFromClient(client.CoreV1().RESTClient(), "services", "", balanced),
		ObjectType:    &corev1.Service{},
		Handler: handlers(
			func(service *corev1.Service) { b.update(ctx, service) },
			func(service *corev1.Service) { b.listen(service, nil) },
		),
	})
	go sliceInformer.RunWithContext(ctx)
	go serviceInformer.RunWithContext(ctx)
}

func (b *loadBalancer) update(ctx context.Context, service *corev1.Service) {
	if b.addresses[service.UID] == "" {
		number := len(b.addresses)
		b.addresses[service.UID] = fmt.Sprintf("10.97.%d.%d", number/250, 1+number%250)
	}
	b.listen(service, service.Spec.Ports)
	if len(service.Status.LoadBalancer.Ingress) > 0 {
		return
	}
	patch := fmt.Appendf(nil, `{"status": {"loadBalancer": {"ingress": [{"ip": %q}]}}}`, b.addresses[service.UID])
	services := b.client.CoreV1().Services(service.Namespace)
	_, err := services.Patch(ctx, service.Name, types.MergePatchType, patch, metav1.PatchOptions{}, "status")
	if err != nil && !apierrors.IsNotFound(err) {
		log.Printf("cannot publish the address of %s/%s: %v", service.Namespace, service.Name, err)
	}
}

// listen opens the Service's address on exactly these ports.
func (b *loadBalancer) listen(service *corev1.Service, ports []corev1.ServicePort) {
	open, wanted := b.listeners[service.UID], map[servicePort]net.Listener{}
	for _, port := range ports {
		key := servicePort{port.Name, port.Port}
		wanted[key] = open[key]
		delete(open, key)
	}
	for _, listener := range open {
		listener.Close()
	}
	for port, listener := range wanted {
		if listener != nil {
			continue
		}
		listener, err := net.Listen("tcp", net.JoinHostPort(b.addresses[service.UID], strconv.Itoa(int(port.number))))
		if err != nil {
			log.Fatal(err)
		}
		wanted[port] = listener
		go func() {
			for {
				connection, err := listener.Accept()
				if err != nil {
					return
				}
				go relay(connection, b.endpoints(service, port.name))
			}
		}()
	}
	b.listeners[service.UID] = wanted
}

func (b *loadBalancer) endpoints(service *corev1.Service, portName string) []string {
	var addresses []string
	for _, object := range b.slices.List() {
		slice := object.(*discoveryv1.EndpointSlice)
		if slice.Namespace != service.Namespace || slice.Labels[discoveryv1.LabelServiceName] != service.Name {
			continue
		}
		for _, port := range slice.Ports {
			for _, endpoint := range slice.Endpoints {
				if ready := endpoint.Conditions.Ready; *port.Name == portName && (ready == nil || *ready) {
					addresses = append(addresses, net.JoinHostPort(endpoint.Addresses[0], strconv.Itoa(int(*port.Port))))
				}
			}
		}
	}
	return addresses
}

func relay(client net.Conn, endpoints []string) {
	defer client.Close()
	if len(endpoints) == 0 {
		return
	}
	server, err := net.Dial("tcp", endpoints[rand.IntN(len(endpoints))])
	if err != nil {
		return
	}
	defer server.Close()
	go func() {
		io.Copy(server, client)
		server.(*net.TCPConn).CloseWrite()
	}()
	io.Copy(client, server)
}
