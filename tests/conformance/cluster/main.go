// Command cluster runs another command in a Kubernetes cluster of one node, with no container engine:
//
//	cluster -dir FOLDER -crds FOLDER -echo PROGRAM -gateway PROGRAM COMMAND [ARGUMENT...]
//
// The API server, etcd and the controller manager are the real programs. There are stand-ins for load balancers, and
// for the kubelet, which runs pods as local processes. All of them live in new user, network and PID namespaces, so they
// cannot change or reach the machine's network, and they end with the command.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strconv"
	"strings"
	"syscall"
)

var (
	folder  = flag.String("dir", "", "an empty or missing folder for the cluster's files and logs")
	crds    = flag.String("crds", "", "a folder of the Gateway API's CRDs")
	echo    = flag.String("echo", "", "the program that stands in for the image echo-basic")
	gateway = flag.String("gateway", "", "the program that stands in for the image tidegate")
)

// isolatedName is the name under which this program runs again inside its namespaces.
const isolatedName = "cluster-init"

func main() {
	log.SetFlags(0)
	log.SetPrefix("cluster: ")
	flag.Parse()
	if *folder == "" || *crds == "" || *echo == "" || *gateway == "" || flag.NArg() == 0 {
		flag.Usage()
		os.Exit(2)
	}
	run := isolate
	if os.Args[0] == isolatedName {
		run = runCluster
	}
	err := run()
	if exit, ok := err.(*exec.ExitError); ok {
		os.Exit(max(exit.ExitCode(), 1))
	}
	if err != nil {
		log.Fatal(err)
	}
}

func isolate() error {
	if err := os.MkdirAll(*folder, 0o700); err != nil {
		return err
	}
	// The kernel sends Pdeathsig when the thread that started the child ends.
	runtime.LockOSThread()
	child := exec.Command("/proc/self/exe", os.Args[1:]...)
	child.Args[0] = isolatedName
	child.Stdin, child.Stdout, child.Stderr = os.Stdin, os.Stdout, os.Stderr
	child.SysProcAttr = &syscall.SysProcAttr{
		Cloneflags:  syscall.CLONE_NEWUSER | syscall.CLONE_NEWNET | syscall.CLONE_NEWPID | syscall.CLONE_NEWNS,
		UidMappings: []syscall.SysProcIDMap{{HostID: os.Getuid(), Size: 1}},
		GidMappings: []syscall.SysProcIDMap{{HostID: os.Getgid(), Size: 1}},
		Pdeathsig:   syscall.SIGKILL,
	}
	if err := child.Start(); err != nil {
		return fmt.Errorf("cannot make namespaces; the system must allow user namespaces: %w", err)
	}
	// With this, `nsenter` can join the cluster's network.
	if err := os.WriteFile(path("pid"), []byte(strconv.Itoa(child.Process.Pid)), 0o600); err != nil {
		return err
	}
	defer os.Remove(path("pid"))
	return child.Wait()
}

func runCluster() error {
	if os.Getpid() != 1 {
		return errors.New("not in namespaces of its own")
	}
	if err := syscall.Mount("proc", "/proc", "proc", syscall.MS_NOSUID|syscall.MS_NODEV|syscall.MS_NOEXEC, ""); err != nil {
		return fmt.Errorf("cannot mount /proc: %w", err)
	}
	if err := createNetwork(); err != nil {
		return err
	}
	ctx := context.Background()
	client, err := startControlPlane(ctx)
	if err != nil {
		return err
	}
	if err := startKubelet(ctx, client); err != nil {
		return err
	}
	startLoadBalancer(ctx, client)
	command := exec.Command(flag.Arg(0), flag.Args()[1:]...)
	command.Env = append(os.Environ(), "KUBECONFIG="+path("kubeconfig"))
	command.Stdin, command.Stdout, command.Stderr = os.Stdin, os.Stdout, os.Stderr
	return command.Run()
}

func path(names ...string) string {
	return filepath.Join(*folder, filepath.Join(names...))
}

// run waits for a program, and puts its output in the error if it fails.
func run(input string, program string, arguments ...string) error {
	command := exec.Command(program, arguments...)
	command.Stdin = strings.NewReader(input)
	if output, err := command.CombinedOutput(); err != nil {
		return fmt.Errorf("%s: %w\n%s", command, err, output)
	}
	return nil
}
