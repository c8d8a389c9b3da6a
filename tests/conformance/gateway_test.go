package conformance_test

import (
	"os/exec"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

const chart = "../../charts/tidegate"

// install deploys the chart in a namespace of that name, and waits for its pods. `values` have the form KEY=VALUE.
func install(t *testing.T, namespace string, values ...string) {
	// A cluster that was kept has pods of an earlier build, and one of them holds the lease.
	run(t, "helm", "uninstall", "tidegate", "--namespace", namespace, "--ignore-not-found", "--cascade=foreground")
	run(t, "kubectl", "wait", "--for=delete", "deployment/tidegate", "--namespace", namespace, "--timeout=2m")
	run(t, "kubectl", "delete", "leases", "--all", "--namespace", namespace)
	// The pods have no mounts, so their state goes beside their config.
	run(t, "helm", "install", "tidegate", chart, "--namespace", namespace, "--create-namespace",
		"--set", strings.Join(append(values, "config.state_dir=state"), ","))
	run(t, "kubectl", "rollout", "status", "deployment/tidegate", "--namespace", namespace, "--timeout=5m")

	t.Cleanup(func() {
		log := run(t, "kubectl", "logs", "--namespace", namespace, "--selector=app.kubernetes.io/name=tidegate", "--tail=-1", "--prefix")
		t.Logf("The gateway's log:\n%s", log)
		require.NotEmpty(t, log)
		for line := range strings.Lines(log) {
			require.NotRegexp(t, `is forbidden: User|panicked`, line)
		}
	})
}

// run returns a program's output, and fails the test if the program fails.
func run(t *testing.T, program string, arguments ...string) string {
	t.Helper()
	return runWithInput(t, "", program, arguments...)
}

func runWithInput(t *testing.T, input string, program string, arguments ...string) string {
	t.Helper()
	var errors strings.Builder
	command := exec.Command(program, arguments...)
	command.Stdin, command.Stderr = strings.NewReader(input), &errors
	text, err := command.Output()
	require.NoError(t, err, "%s\n%s%s", command, text, &errors)
	return string(text)
}
