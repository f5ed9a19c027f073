// A fargo application that shows what it has discovered. Arguments: URL, id, port, xml or json.
package main

import (
	"encoding/json"
	"log"
	"net/http"
	"os"
	"os/signal"
	"path"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/hudl/fargo"
)

func main() {
	url, id, port, format := os.Args[1], os.Args[2], os.Args[3], os.Args[4]
	eureka := fargo.NewConn(url)
	eureka.UseJson = format == "json"
	number, err := strconv.Atoi(port)
	must(err)
	// fargo overwrites an instance with what it reads back, so each registration has a new one.
	register := func() *fargo.Instance {
		self := &fargo.Instance{
			InstanceId:     id,
			App:            "CALLER",
			VipAddress:     "caller",
			HostName:       "127.0.0.1",
			IPAddr:         "127.0.0.1",
			Port:           number,
			PortEnabled:    true,
			Status:         fargo.UP,
			DataCenterInfo: fargo.DataCenterInfo{Name: fargo.MyOwn},
			LeaseInfo:      fargo.LeaseInfo{RenewalIntervalInSecs: 1, DurationInSecs: 5},
		}
		self.SetMetadataString("team", "blue")
		must(eureka.RegisterInstance(self))
		return self
	}

	stop := make(chan os.Signal, 1)
	signal.Notify(stop, syscall.SIGTERM)
	self := register()
	go func() { must(http.ListenAndServe("127.0.0.1:"+port, show(&eureka))) }()

	// fargo leaves beating, and registering again, to the application.
	for {
		select {
		case <-stop:
			must(eureka.DeregisterInstance(self))
			return
		case <-time.After(time.Second):
			err := eureka.HeartBeatInstance(self)
			if status, _ := fargo.HTTPResponseStatusCode(err); status == http.StatusNotFound {
				self = register()
			} else {
				must(err)
			}
		}
	}
}

func show(eureka *fargo.EurekaConnection) http.HandlerFunc {
	return func(response http.ResponseWriter, request *http.Request) {
		apps, err := eureka.GetApps()
		must(err)
		found := map[string]any{}
		if app := apps[strings.ToUpper(path.Base(request.URL.Path))]; app != nil {
			for _, each := range app.Instances {
				found[each.Id()] = map[string]any{
					"host": each.HostName, "port": each.Port, "metadata": each.Metadata.GetMap(),
				}
			}
		}
		response.Header().Set("Content-Type", "application/json")
		json.NewEncoder(response).Encode(found)
	}
}

func must(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
