package main

import (
	"fmt"
	"strconv"
)

// The API server rejects endpoints on loopback, so each pod gets a network namespace with an address on a bridge.
const (
	nodeAddress  = "10.244.0.1"
	serviceRange = "10.96.0.0/16"
	// The node answers on all addresses in these two ranges. The second is for a gateway on the node's network.
	loadBalancerRange = "10.97.0.0/16"
	gatewayRange      = "10.99.0.0/24"
)

// Without a fixed MAC address the bridge takes one of its ports', which changes as pods come and go.
func createNetwork() error {
	return run(`link set lo up
		link add pods address 02:00:00:00:00:01 type bridge
		address add `+nodeAddress+`/16 dev pods
		link set pods up
		route add local `+loadBalancerRange+` dev lo
		route add local `+gatewayRange+` dev lo
	`, "ip", "-batch", "-")
}

// connect attaches the network namespace of a process to the bridge, and returns its address.
func connect(pid int, podNumber int) (string, error) {
	address := fmt.Sprintf("10.244.%d.%d", 1+podNumber/250, 1+podNumber%250)
	outside := fmt.Sprintf(`link add pod%[1]d type veth peer name eth0 netns %[2]d
		link set pod%[1]d master pods up
	`, podNumber, pid)
	if err := run(outside, "ip", "-batch", "-"); err != nil {
		return "", err
	}
	inside := `link set lo up
		address add ` + address + `/16 dev eth0
		link set eth0 up
		route add default via ` + nodeAddress + "\n"
	return address, run(inside, "nsenter", "--net", "--target", strconv.Itoa(pid), "ip", "-batch", "-")
}
