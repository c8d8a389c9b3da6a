package main

import (
	"context"
	"errors"
	"os"
	"os/exec"
	"path/filepath"

	authenticationv1 "k8s.io/api/authentication/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// The gateway finds its service account's files where a real pod has them. The mount is private to its process.
const gatewayScript = `read -r _
mount -t tmpfs tmpfs /var/run
mkdir -p /var/run/secrets/kubernetes.io
ln -s "$1" /var/run/secrets/kubernetes.io/serviceaccount
exec "$2" run`

// gatewayCommand stands in for the gateway's image. The gateway starts when it gets a line on standard input.
func (p *pod) gatewayCommand(ctx context.Context) (*exec.Cmd, error) {
	request := &authenticationv1.TokenRequest{Spec: authenticationv1.TokenRequestSpec{ExpirationSeconds: new(int64(86400))}}
	accounts := p.client.CoreV1().ServiceAccounts(p.Namespace)
	request, err := accounts.CreateToken(ctx, p.Spec.ServiceAccountName, request, metav1.CreateOptions{})
	if err != nil {
		return nil, err
	}
	account := p.volumeFolder("service-account")
	err = errors.Join(
		os.MkdirAll(account, 0o700),
		os.WriteFile(filepath.Join(account, "token"), []byte(request.Status.Token), 0o600),
		os.WriteFile(filepath.Join(account, "namespace"), []byte(p.Namespace), 0o600),
		os.Symlink(path("node.pem"), filepath.Join(account, "ca.crt")),
	)
	command := exec.CommandContext(ctx, "sh", "-ec", gatewayScript, "sh", account, *gateway)
	command.Dir = p.volumeFolder("config")
	command.Env = []string{"PATH=" + os.Getenv("PATH"), "KUBERNETES_SERVICE_HOST=" + nodeAddress, "KUBERNETES_SERVICE_PORT=6443"}
	return command, err
}
