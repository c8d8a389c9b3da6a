package main

import (
	"context"
	"log"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/cache"
)

const (
	nodeName    = "node"
	kubeletPort = 10250
)

// kubelet stands in for the kubelet and the scheduler of the only node.
type kubelet struct {
	client *kubernetes.Clientset
	mutex  sync.Mutex
	pods   map[types.UID]*pod
	// How many pods it has started, which gives each one a new address.
	started int
}

func startKubelet(ctx context.Context, client *kubernetes.Clientset) error {
	node := &corev1.Node{
		ObjectMeta: metav1.ObjectMeta{Name: nodeName},
		Status: corev1.NodeStatus{
			Addresses:       []corev1.NodeAddress{{Type: corev1.NodeInternalIP, Address: nodeAddress}},
			DaemonEndpoints: corev1.NodeDaemonEndpoints{KubeletEndpoint: corev1.DaemonEndpoint{Port: kubeletPort}},
			Conditions:      []corev1.NodeCondition{{Type: corev1.NodeReady, Status: corev1.ConditionTrue}},
		},
	}
	if _, err := client.CoreV1().Nodes().Create(ctx, node, metav1.CreateOptions{}); err != nil {
		return err
	}
	k := &kubelet{client: client, pods: map[types.UID]*pod{}}
	_, informer := cache.NewInformerWithOptions(cache.InformerOptions{
		ListerWatcher: cache.NewListWatchFromClient(client.CoreV1().RESTClient(), "pods", "", fields.Everything()),
		ObjectType:    &corev1.Pod{},
		Handler:       handlers(func(object *corev1.Pod) { k.update(ctx, object) }, k.stop),
	})
	go informer.RunWithContext(ctx)
	go k.serveLogs()
	return nil
}

func handlers[T any](changed, deleted func(*T)) cache.ResourceEventHandler {
	return cache.ResourceEventHandlerFuncs{
		AddFunc:    func(object any) { changed(object.(*T)) },
		UpdateFunc: func(_, object any) { changed(object.(*T)) },
		DeleteFunc: func(object any) {
			if unknown, ok := object.(cache.DeletedFinalStateUnknown); ok {
				object = unknown.Obj
			}
			deleted(object.(*T))
		},
	}
}

func (k *kubelet) update(ctx context.Context, object *corev1.Pod) {
	if object.DeletionTimestamp != nil {
		k.stop(object)
		options := metav1.NewPreconditionDeleteOptions(string(object.UID))
		options.GracePeriodSeconds = new(int64(0))
		err := k.client.CoreV1().Pods(object.Namespace).Delete(ctx, object.Name, *options)
		if err != nil && !apierrors.IsNotFound(err) {
			log.Printf("cannot delete pod %s/%s: %v", object.Namespace, object.Name, err)
		}
		return
	}

	k.mutex.Lock()
	defer k.mutex.Unlock()
	if k.pods[object.UID] != nil {
		return
	}
	ctx, cancel := context.WithCancel(ctx)
	p := &pod{Pod: object, client: k.client, number: k.started, stop: cancel}
	k.pods[object.UID] = p
	k.started++
	go func() {
		if err := p.run(ctx); ctx.Err() == nil && !apierrors.IsNotFound(err) && !apierrors.IsConflict(err) {
			// Nothing restarts it, and the tests would wait out their timeouts.
			log.Fatalf("pod %s/%s ended: %v\n%s", object.Namespace, object.Name, err, p.log.since(time.Time{}))
		}
	}()
}

func (k *kubelet) stop(object *corev1.Pod) {
	k.mutex.Lock()
	defer k.mutex.Unlock()
	if p := k.pods[object.UID]; p != nil {
		p.stop()
		delete(k.pods, object.UID)
	}
}

func (k *kubelet) find(namespace, name string) *pod {
	k.mutex.Lock()
	defer k.mutex.Unlock()
	for _, p := range k.pods {
		if p.Namespace == namespace && p.Name == name {
			return p
		}
	}
	return nil
}
