package main

import (
	"context"
	"encoding/json"
	"fmt"
	"net"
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

// In each of its HTTP, gRPC and TCP modes, echo-basic listens here.
const echoPort = "3000"

// pod runs a Pod's first container. Only the image echo-basic does any work. Any other, such as the CoreDNS of the
// suite's UDP tests, gets an idle process and is called ready.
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
	container := p.Spec.Containers[0]
	isEcho := strings.Contains(container.Image, "/echo-basic:")
	command := exec.CommandContext(ctx, "sleep", "infinity")
	if isEcho {
		if err := p.writeVolumes(ctx); err != nil {
			return err
		}
		command = exec.CommandContext(ctx, *echo)
		command.Env = p.environment(container)
	}
	command.Stdout, command.Stderr = &p.log, &p.log
	command.SysProcAttr = &syscall.SysProcAttr{Cloneflags: syscall.CLONE_NEWNET}
	if err := command.Start(); err != nil {
		return err
	}
	address, err := connect(command.Process.Pid, p.number)
	if err != nil {
		return err
	}
	if isEcho {
		if err := awaitListener(ctx, net.JoinHostPort(address, echoPort)); err != nil {
			return err
		}
	}
	if err := p.reportReady(ctx, address); err != nil {
		return err
	}
	return command.Wait()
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
	default:
		return nil, fmt.Errorf("volume %s is neither a Secret nor a ConfigMap", volume.Name)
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

func awaitListener(ctx context.Context, address string) error {
	return wait.PollUntilContextTimeout(ctx, pollInterval, startTimeout, true, func(context.Context) (bool, error) {
		connection, err := net.DialTimeout("tcp", address, pollInterval)
		if err != nil {
			return false, nil
		}
		return true, connection.Close()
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
