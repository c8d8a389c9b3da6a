package conformance_test

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"
	"sigs.k8s.io/gateway-api/conformance/utils/suite"
)

// startGateway installs manifests.yaml and runs the gateway on tidegate.yaml until the test ends.
func startGateway(t *testing.T, options suite.ConformanceOptions) {
	// In a cluster that was kept, the class still has the status that an earlier build gave it, and that build
	// still holds the lease.
	output(t, exec.Command("kubectl", "delete", "lease", "tidegate-"+options.GatewayClassName, "--ignore-not-found"))
	output(t, exec.Command("kubectl", "delete", "gatewayclass", options.GatewayClassName, "--ignore-not-found"))
	output(t, exec.Command("kubectl", "apply", "--server-side", "--filename=manifests.yaml"))

	config, err := os.ReadFile("tidegate.yaml")
	require.NoError(t, err)
	require.NoError(t, os.WriteFile(filepath.Join(*folder, "tidegate.yaml"), config, 0o600))
	log, err := os.Create(filepath.Join(*folder, "tidegate.log"))
	require.NoError(t, err)

	gateway := exec.CommandContext(t.Context(), *binary, "run")
	gateway.Dir = *folder
	gateway.Stdout, gateway.Stderr = log, log
	gateway.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	require.NoError(t, gateway.Start())

	ended := make(chan struct{})
	go func() {
		defer close(ended)
		err := gateway.Wait()
		if t.Context().Err() == nil {
			// Each remaining test would wait out its timeouts.
			fmt.Printf("--- FAIL: the gateway ended: %v; see %s\n", err, log.Name())
			os.Exit(1)
		}
	}()
	t.Cleanup(func() { <-ended })
}
