package main

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"log"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
	"k8s.io/client-go/util/cert"
)

const (
	pollInterval = 100 * time.Millisecond
	// Enough for a machine that is busy with other work.
	startTimeout = 5 * time.Minute
)

// startControlPlane returns once the API server serves the Gateway API.
func startControlPlane(ctx context.Context) (*kubernetes.Clientset, error) {
	if err := writeCredentials(); err != nil {
		return nil, err
	}
	config, err := clientcmd.BuildConfigFromFlags("", path("kubeconfig"))
	if err != nil {
		return nil, err
	}
	config.QPS = -1
	client, err := kubernetes.NewForConfig(config)
	if err != nil {
		return nil, err
	}

	startServer("etcd", "--data-dir="+path("etcd"), "--unsafe-no-fsync",
		"--listen-client-urls=http://127.0.0.1:2379", "--advertise-client-urls=http://127.0.0.1:2379",
		"--listen-peer-urls=http://127.0.0.1:2380")
	startServer("kube-apiserver",
		"--etcd-servers=http://127.0.0.1:2379",
		"--bind-address="+nodeAddress,
		"--advertise-address="+nodeAddress,
		"--tls-cert-file="+path("node.pem"),
		"--tls-private-key-file="+path("node.key"),
		"--token-auth-file="+path("tokens.csv"),
		"--authorization-mode=RBAC",
		"--service-account-issuer=https://kubernetes.default.svc",
		"--service-account-key-file="+path("node.key"),
		"--service-account-signing-key-file="+path("node.key"),
		"--service-cluster-ip-range="+serviceRange,
		// It would mount a token in every pod, and the pods here need none.
		"--disable-admission-plugins=ServiceAccount")
	err = wait.PollUntilContextTimeout(ctx, pollInterval, startTimeout, false, func(ctx context.Context) (bool, error) {
		return client.RESTClient().Get().AbsPath("/readyz").MaxRetries(0).Do(ctx).Error() == nil, nil
	})
	if err != nil {
		return nil, fmt.Errorf("the API server did not become ready; see %s: %w", path("kube-apiserver.log"), err)
	}
	if err := installCRDs(); err != nil {
		return nil, err
	}
	// It starts after the CRDs, because its garbage collector looks for new kinds only every 30 seconds.
	startServer("kube-controller-manager", "--kubeconfig="+path("kubeconfig"),
		"--leader-elect=false", "--secure-port=0", "--kube-api-qps=500", "--kube-api-burst=500",
		"--controllers=deployment,replicaset,endpointslice,endpointslicemirroring,namespace,garbagecollector")
	return client, nil
}

// writeCredentials writes the administrator's kubeconfig, and one certificate for the API server and the kubelet.
func writeCredentials() error {
	certificate, key, err := cert.GenerateSelfSignedCertKey("node", []net.IP{net.ParseIP(nodeAddress)}, nil)
	if err != nil {
		return err
	}
	token := rand.Text()
	config := clientcmdapi.Config{
		Clusters: map[string]*clientcmdapi.Cluster{
			"local": {Server: "https://" + nodeAddress + ":6443", CertificateAuthority: path("node.pem")},
		},
		AuthInfos:      map[string]*clientcmdapi.AuthInfo{"admin": {Token: token}},
		Contexts:       map[string]*clientcmdapi.Context{"local": {Cluster: "local", AuthInfo: "admin"}},
		CurrentContext: "local",
	}
	return errors.Join(
		os.WriteFile(path("node.pem"), certificate, 0o600),
		os.WriteFile(path("node.key"), key, 0o600),
		os.WriteFile(path("tokens.csv"), []byte(token+",admin,admin,system:masters\n"), 0o600),
		clientcmd.WriteToFile(config, path("kubeconfig")),
	)
}

func installCRDs() error {
	files, err := filepath.Glob(filepath.Join(*crds, "gateway.networking.k8s.io_*.yaml"))
	if err != nil {
		return err
	}
	if len(files) == 0 {
		return fmt.Errorf("%s has none of the Gateway API's CRDs", *crds)
	}
	if err := kubectl("create", "--validate=false", "--filename="+strings.Join(files, ",")); err != nil {
		return err
	}
	return kubectl("wait", "--for=condition=Established", "--timeout="+startTimeout.String(), "crd", "--all")
}

func kubectl(arguments ...string) error {
	common := []string{"--kubeconfig=" + path("kubeconfig"), "--cache-dir=" + path("cache")}
	return run("", "kubectl", append(common, arguments...)...)
}

// startServer runs a program that the cluster cannot do without.
func startServer(program string, arguments ...string) {
	output, err := os.Create(path(program + ".log"))
	if err != nil {
		log.Fatal(err)
	}
	command := exec.Command(program, arguments...)
	command.Stdout, command.Stderr = output, output
	// Fewer garbage collections make the start quicker.
	command.Env = []string{"GOGC=400"}
	go func() {
		log.Fatalf("%s ended: %v; see %s", program, command.Run(), output.Name())
	}()
}
