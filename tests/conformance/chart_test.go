package conformance_test

import (
	"io"
	"net/http"
	"os/exec"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// The conformance suite runs on the chart's defaults. This covers its other values.
func TestChart(t *testing.T) {
	require.NotEmpty(t, *binary, "run this test with scripts/conformance")
	runWithInput(t, namespaces, "kubectl", "apply", "--filename=-")

	t.Run("ObjectsAreValidAndMeetTheRestrictedPodSecurityStandard", func(t *testing.T) {
		run(t, "helm", "lint", "--strict", chart)
		for _, values := range []string{
			"",
			"gatewayAPI.services=,replicas=null,service.annotations.a=b",
			"gatewayAPI.enabled=false,ingress.enabled=true,service.type=NodePort",
			"env[0].name=A,env[0].value=b,nodeSelector.a=b,tolerations[0].operator=Exists,podLabels.a=b,podAnnotations.a=b," +
				"volumes[0].name=keys,volumes[0].secret.secretName=keys,volumeMounts[0].name=keys,volumeMounts[0].mountPath=/keys",
		} {
			objects := run(t, "helm", "template", "edge", chart, "--namespace=restricted", "--set=gatewayAPI.className=edge,"+values)
			runWithInput(t, objects, "kubectl", "create", "--dry-run=server", "--warnings-as-errors", "--filename=-")
		}
	})

	t.Run("ValuesThatCannotWorkAreRefused", func(t *testing.T) {
		for values, message := range map[string]string{
			"replicaCount=3":                            "replicaCount",
			"gatewayAPI.enabled=false":                  "set gatewayAPI.enabled, ingress.enabled or both",
			"gatewayAPI.addresses={10.99.0.0/24}":       "needs hostNetwork",
			"ingress.enabled=true,gatewayAPI.services=": "Gateways need gatewayAPI.services",
		} {
			output, err := exec.Command("helm", "template", chart, "--set", values).CombinedOutput()
			require.Error(t, err, values)
			require.Contains(t, string(output), message)
		}
	})

	t.Run("AnIngressAndAGatewayAreServedWithAccessToOneNamespace", func(t *testing.T) {
		install(t, "one-namespace", "namespaces={shop}", "replicas=1", "gatewayAPI.className=shop",
			"ingress.enabled=true", "ingress.className=shop")
		run(t, "kubectl", "apply", "--namespace=shop", "--filename=shop.yaml")
		// With an index, `kubectl wait` would fail while a list is still empty.
		for object, address := range map[string]string{
			"ingress/shop": "{.status.loadBalancer.ingress[*].ip}",
			"gateway/shop": "{.status.addresses[*].value}",
		} {
			run(t, "kubectl", "wait", object, "--namespace=shop", "--timeout=2m", "--for=jsonpath="+address)
			expectShop(t, run(t, "kubectl", "get", object, "--namespace=shop", "--output=jsonpath="+address))
		}
		for namespace, answer := range map[string]string{"shop": "yes", "one-namespace": "no", "default": "no"} {
			// The answer "no" comes with a failing exit status.
			output, _ := exec.Command("kubectl", "auth", "can-i", "list", "secrets", "--namespace", namespace,
				"--as=system:serviceaccount:one-namespace:tidegate").Output()
			require.Equal(t, answer, strings.TrimSpace(string(output)), namespace)
		}
	})
}

func expectShop(t *testing.T, address string) {
	client := http.Client{Timeout: 10 * time.Second}
	require.EventuallyWithT(t, func(t *assert.CollectT) {
		response, err := client.Get("http://" + address)
		require.NoError(t, err)
		defer response.Body.Close()
		body, err := io.ReadAll(response.Body)
		require.NoError(t, err)
		require.Contains(t, string(body), `"pod": "shop-`)
	}, 2*time.Minute, 100*time.Millisecond)
}

const namespaces = `
apiVersion: v1
kind: Namespace
metadata: {name: shop}
---
apiVersion: v1
kind: Namespace
metadata:
  name: restricted
  labels: {pod-security.kubernetes.io/warn: restricted}
`
