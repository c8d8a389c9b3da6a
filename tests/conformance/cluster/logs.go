package main

import (
	"fmt"
	"log"
	"net/http"
	"sync"
	"time"
)

// podLog keeps a pod's output. The suite reads it to learn which requests were mirrored.
type podLog struct {
	mutex  sync.Mutex
	writes []logWrite
}

type logWrite struct {
	time time.Time
	text string
}

func (l *podLog) Write(text []byte) (int, error) {
	l.mutex.Lock()
	defer l.mutex.Unlock()
	l.writes = append(l.writes, logWrite{time.Now(), string(text)})
	return len(text), nil
}

func (l *podLog) since(start time.Time) []byte {
	l.mutex.Lock()
	defer l.mutex.Unlock()
	var text []byte
	for _, write := range l.writes {
		if !write.time.Before(start) {
			text = append(text, write.text...)
		}
	}
	return text
}

// serveLogs answers the API server, which asks the node for a pod's log.
func (k *kubelet) serveLogs() {
	routes := http.NewServeMux()
	routes.HandleFunc("GET /containerLogs/{namespace}/{pod}/{container}", func(w http.ResponseWriter, r *http.Request) {
		p := k.find(r.PathValue("namespace"), r.PathValue("pod"))
		if p == nil {
			http.NotFound(w, r)
			return
		}
		// Without the parameter this is the zero time, which selects everything.
		start, _ := time.Parse(time.RFC3339, r.FormValue("sinceTime"))
		w.Write(p.log.since(start))
	})
	address := fmt.Sprintf("%s:%d", nodeAddress, kubeletPort)
	log.Fatal(http.ListenAndServeTLS(address, path("node.pem"), path("node.key"), routes))
}
