// Package conformance_test runs the Gateway API's own conformance suite against the built gateway, as the Helm
// chart deploys it. Start it with scripts/conformance, which provides the cluster.
package conformance_test

import (
	"flag"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/util/sets"
	gatewayv1 "sigs.k8s.io/gateway-api/apis/v1"
	"sigs.k8s.io/gateway-api/conformance"
	reports "sigs.k8s.io/gateway-api/conformance/apis/v1"
	"sigs.k8s.io/gateway-api/conformance/utils/kubernetes"
	"sigs.k8s.io/gateway-api/conformance/utils/suite"
)

var (
	binary   = flag.String("binary", "", "the tidegate program")
	features = flag.String("features", "declared", "what to test: `core`, those `declared` in the GatewayClass's status, or `all`")
)

// The chart's values for each choice of the suite's flag -mode.
var modes = map[string][]string{
	// Two replicas, and a load balancer for each Gateway.
	"default": nil,
	// Only in this mode can a Gateway ask for a certain address.
	"address-pool": {"hostNetwork=true", "replicas=1", "gatewayAPI.addresses={10.99.0.0/24}", "gatewayAPI.services=ClusterIP"},
}

func TestConformance(t *testing.T) {
	require.NotEmpty(t, *binary, "run this test with scripts/conformance")
	options := conformance.DefaultOptions(t)
	options.GatewayClassName = "tidegate"
	options.Implementation = reports.Implementation{
		Organization: "tidegate",
		Project:      "tidegate",
		URL:          "README.md",
		Version:      "v" + strings.Fields(run(t, *binary, "--version"))[1],
		Contact:      []string{"the maintainers"},
	}
	// The cluster is thrown away whole. While it is kept, the next run needs the same pods.
	options.CleanupBaseResources = false
	// One address is in the gateway's pool, and the other is not.
	options.UsableNetworkAddresses = []gatewayv1.GatewaySpecAddress{{Type: new(gatewayv1.IPAddressType), Value: "10.99.0.250"}}
	options.UnusableNetworkAddresses = []gatewayv1.GatewaySpecAddress{{Type: new(gatewayv1.IPAddressType), Value: "10.98.0.1"}}

	profiles := []suite.ConformanceProfile{suite.GatewayHTTPConformanceProfile, suite.GatewayGRPCConformanceProfile}
	for _, profile := range profiles {
		options.ConformanceProfiles = append(options.ConformanceProfiles, profile.Name)
		switch *features {
		case "core":
			options.SupportedFeatures = append(options.SupportedFeatures, sets.List(profile.CoreFeatures)...)
		case "all":
			all := profile.CoreFeatures.Union(profile.ExtendedFeatures)
			options.SupportedFeatures = append(options.SupportedFeatures, sets.List(all)...)
		default:
			require.Equal(t, "declared", *features)
		}
	}

	require.Contains(t, modes, options.Mode)
	install(t, "tidegate", modes[options.Mode]...)
	// The suite reads the declared features before it waits for the class.
	kubernetes.GWCMustHaveAcceptedConditionTrue(t, options.Client, options.TimeoutConfig, options.GatewayClassName)
	conformance.RunConformanceWithOptions(t, options)
}
