package main

import (
	"context"
	"encoding/json"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/kubernetes"
)

// pod runs a Pod's first container. Only the images echo-basic and tidegate do any work. Any other, such as the CoreDNS
// of the suite's UDP tests, gets an idle process and is called ready.
type pod struct {
	*corev1.Pod
	client *kubernetes.Clientset
	number int
	log    podLog
	stop   context.CancelFunc
}

// run returns when the context is cancelled or the process ends.
func (p *pod) run(ctx context.Context) error {
	binding := &corev1.Binding{ObjectMeta: metav1.ObjectMeta{Name: p.Name}, Target: corev1.ObjectReference{Name: nodeName}}
	if err := p.client.CoreV1().Pods(p.Namespace).Bind(ctx, binding, metav1.CreateOptions{}); err != nil {
		return err
	}
	if err := p.writeVolumes(ctx); err != nil {
		return err
	}
	command, readiness, err := p.command(ctx)
	if err != nil {
		return err
	}
	command.Stdout, command.Stderr = &p.log, &p.log
	command.SysProcAttr = &syscall.SysProcAttr{Unshareflags: syscall.CLONE_NEWNS}
	if !p.Spec.HostNetwork {
		command.SysProcAttr.Cloneflags = syscall.CLONE_NEWNET
	}
	input, err := command.StdinPipe()
	if err != nil {
		return err
	}
	if err := command.Start(); err != nil {
		return err
	}
	ctx, end := context.WithCancelCause(ctx)
	defer end(nil)
	go func() { end(fmt.Errorf("its process ended: %v", command.Wait())) }()

	address := nodeAddress
	if !p.Spec.HostNetwork {
		if address, err = connect(command.Process.Pid, p.number); err != nil {
			return err
		}
	}
	fmt.Fprintln(input, "The network is ready.")
	if readiness != "" && awaitAnswer(ctx, "http://"+address+readiness) != nil {
		return context.Cause(ctx)
	}
	if err := p.reportReady(ctx, address); err != nil {
		return err
	}
	<-ctx.Done()
	return context.Cause(ctx)
}

// command also returns the port and path that answer when the process is ready.
func (p *pod) command(ctx context.Context) (*exec.Cmd, string, error) {
	container := p.Spec.Containers[0]
	switch {
	case strings.Contains(container.Image, "/echo-basic:"):
		command := exec.CommandContext(ctx, *echo)
		command.Env = p.environment(container)
		// In each of its HTTP, gRPC and TCP modes, it listens on this port.
		return command, ":3000", nil
	case strings.HasPrefix(container.Image, "tidegate:"):
		command, err := p.gatewayCommand(ctx)
		return command, fmt.Sprintf(":%d%s", container.Ports[0].ContainerPort, container.ReadinessProbe.HTTPGet.Path), err
	default:
		return exec.CommandContext(ctx, "sleep", "infinity"), "", nil
	}
}

func (p *pod) volumeFolder(name string) string {
	return path("pods", string(p.UID), name)
}

// writeVolumes waits for each Secret and ConfigMap to exist, as the kubelet does.
func (p *pod) writeVolumes(ctx context.Context) error {
	for _, volume := range p.Spec.Volumes {
		var files map[string][]byte
		err := wait.PollUntilContextCancel(ctx, pollInterval, true, func(ctx context.Context) (done bool, err error) {
			files, err = p.readVolume(ctx, volume)
			if apierrors.IsNotFound(err) {
				return false, nil
			}
			return true, err
		})
		if err != nil {
			return err
		}
		if err := os.MkdirAll(p.volumeFolder(volume.Name), 0o700); err != nil {
			return err
		}
		for name, content := range files {
			if err := os.WriteFile(filepath.Join(p.volumeFolder(volume.Name), name), content, 0o600); err != nil {
				return err
			}
		}
	}
	return nil
}

func (p *pod) readVolume(ctx context.Context, volume corev1.Volume) (map[string][]byte, error) {
	data := map[string][]byte{}
	var items []corev1.KeyToPath
	switch {
	case volume.Secret != nil:
		secret, err := p.client.CoreV1().Secrets(p.Namespace).Get(ctx, volume.Secret.SecretName, metav1.GetOptions{})
		if err != nil {
			return nil, err
		}
		data, items = secret.Data, volume.Secret.Items
	case volume.ConfigMap != nil:
		configMap, err := p.client.CoreV1().ConfigMaps(p.Namespace).Get(ctx, volume.ConfigMap.Name, metav1.GetOptions{})
		if err != nil {
			return nil, err
		}
		for key, text := range configMap.Data {
			data[key] = []byte(text)
		}
		items = volume.ConfigMap.Items
	case volume.EmptyDir == nil:
		return nil, fmt.Errorf("volume %s is of a kind that this kubelet lacks", volume.Name)
	}
	if len(items) == 0 {
		return data, nil
	}
	files := map[string][]byte{}
	for _, item := range items {
		files[item.Path] = data[item.Key]
	}
	return files, nil
}

// environment points paths under a mount at the volume's folder, since nothing is really mounted.
func (p *pod) environment(container corev1.Container) []string {
	fields := map[string]string{"metadata.name": p.Name, "metadata.namespace": p.Namespace}
	variables := []string{}
	for _, variable := range container.Env {
		value := variable.Value
		if from := variable.ValueFrom; from != nil && from.FieldRef != nil {
			value = fields[from.FieldRef.FieldPath]
		}
		for _, mount := range container.VolumeMounts {
			if name, found := strings.CutPrefix(value, mount.MountPath+"/"); found {
				value = filepath.Join(p.volumeFolder(mount.Name), name)
			}
		}
		variables = append(variables, variable.Name+"="+value)
	}
	return variables
}

// awaitAnswer waits for a 200 if the URL has a path, and otherwise only for a connection.
func awaitAnswer(ctx context.Context, text string) error {
	target, err := url.Parse(text)
	if err != nil {
		return err
	}
	return wait.PollUntilContextCancel(ctx, pollInterval, true, func(context.Context) (bool, error) {
		if target.Path == "" {
			connection, err := net.DialTimeout("tcp", target.Host, pollInterval)
			return err == nil && connection.Close() == nil, nil
		}
		response, err := http.Get(text)
		return err == nil && response.Body.Close() == nil && response.StatusCode == http.StatusOK, nil
	})
}

func (p *pod) reportReady(ctx context.Context, address string) error {
	patch, err := json.Marshal(map[string]corev1.PodStatus{"status": {
		Phase:      corev1.PodRunning,
		HostIP:     nodeAddress,
		PodIP:      address,
		PodIPs:     []corev1.PodIP{{IP: address}},
		Conditions: []corev1.PodCondition{{Type: corev1.PodReady, Status: corev1.ConditionTrue, LastTransitionTime: metav1.Now()}},
	}})
	if err != nil {
		return err
	}
	_, err = p.client.CoreV1().Pods(p.Namespace).Patch(ctx, p.Name, types.MergePatchType, patch, metav1.PatchOptions{}, "status")
	return err
}
