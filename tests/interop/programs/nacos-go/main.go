// A nacos-sdk-go application that shows what it has been told of `orders`.
// Arguments: server, service, port, user, password. It keeps its files under $HOME.
package main

import (
	"encoding/json"
	"log"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strconv"
	"sync/atomic"

	"github.com/nacos-group/nacos-sdk-go/v2/clients"
	"github.com/nacos-group/nacos-sdk-go/v2/common/constant"
	"github.com/nacos-group/nacos-sdk-go/v2/model"
	"github.com/nacos-group/nacos-sdk-go/v2/vo"
)

func main() {
	server, service, port := os.Args[1], os.Args[2], os.Args[3]
	host, serverPort, err := net.SplitHostPort(server)
	must(err)
	naming, err := clients.NewNamingClient(vo.NacosClientParam{
		ServerConfigs: []constant.ServerConfig{*constant.NewServerConfig(host, number(serverPort))},
		ClientConfig: constant.NewClientConfig(
			constant.WithUsername(os.Args[4]),
			constant.WithPassword(os.Args[5]),
			constant.WithCacheDir(filepath.Join(os.Getenv("HOME"), "cache")),
			constant.WithLogDir(filepath.Join(os.Getenv("HOME"), "logs")),
			func(config *constant.ClientConfig) { config.AppendToStdout = true },
		),
	})
	must(err)

	registered, err := naming.RegisterInstance(vo.RegisterInstanceParam{
		ServiceName: service,
		Ip:          "127.0.0.1",
		Port:        number(port),
		Weight:      1,
		Enable:      true,
		Healthy:     true,
		Ephemeral:   true,
		Metadata:    map[string]string{"team": "blue"},
	})
	must(err)
	if !registered {
		log.Fatal("the registration was refused")
	}

	var told atomic.Value
	told.Store(map[string]any{})
	must(naming.Subscribe(&vo.SubscribeParam{
		ServiceName: "orders",
		SubscribeCallback: func(instances []model.Instance, _ error) {
			found := map[string]any{}
			for _, each := range instances {
				found[each.Ip] = map[string]any{
					"host": each.Ip, "port": each.Port, "metadata": each.Metadata,
				}
			}
			told.Store(found)
		},
	}))

	http.HandleFunc("/instances/orders", func(response http.ResponseWriter, _ *http.Request) {
		answer(response, told.Load())
	})
	http.HandleFunc("/leave", func(response http.ResponseWriter, _ *http.Request) {
		left, err := naming.DeregisterInstance(vo.DeregisterInstanceParam{
			ServiceName: service, Ip: "127.0.0.1", Port: number(port), Ephemeral: true,
		})
		must(err)
		answer(response, left)
	})
	must(http.ListenAndServe("127.0.0.1:"+port, nil))
}

func answer(response http.ResponseWriter, value any) {
	response.Header().Set("Content-Type", "application/json")
	json.NewEncoder(response).Encode(value)
}

func number(text string) uint64 {
	value, err := strconv.ParseUint(text, 10, 16)
	must(err)
	return value
}

func must(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
