package main

import (
	"context"
	"time"

	"github.com/apache/rocketmq-client-go/v2/admin"
	"github.com/apache/rocketmq-client-go/v2/primitive"
)

const adminTimeout = 5 * time.Second

type topicConfig struct {
	Name        string
	ReadQueues  int `json:"read_queues"`
	WriteQueues int `json:"write_queues"`
	Perm        int
	Order       bool
	Attributes  map[string]any
}

type administrator struct {
	stock admin.Admin
}

func newAdmin(_ *request, s site) (handler, error) {
	resolver := primitive.NewPassthroughResolver(s.nameServers())
	stock, err := admin.NewAdmin(admin.WithResolver(resolver), admin.WithNamespace(s.Namespace),
		admin.WithCredentials(s.credentials()))
	return administrator{stock}, err
}

func (a administrator) handle(r *request) (any, error) {
	ctx := context.Background()
	switch r.Op {
	case "create_topic":
		return nil, a.createTopic(r.Args.Broker, r.Args.Config)
	case "delete_topic":
		return nil, a.stock.DeleteTopic(ctx, admin.WithTopicDelete(r.Args.Topic), admin.WithBrokerAddrDelete(r.Args.Broker))
	case "topics":
		list, err := a.stock.FetchAllTopicList(ctx)
		if err != nil {
			return nil, err
		}
		return list.TopicList, nil
	case "queues":
		found, err := a.stock.FetchPublishMessageQueues(ctx, r.Args.Topic)
		queues := []queue{}
		for _, q := range found {
			queues = append(queues, queueOf(q))
		}
		return queues, err
	case "groups":
		found, err := a.stock.GetAllSubscriptionGroup(ctx, r.Args.Broker, adminTimeout)
		if err != nil {
			return nil, err
		}
		names := []string{}
		for name := range found.SubscriptionGroupTable {
			names = append(names, name)
		}
		return names, nil
	case "close":
		return nil, a.stock.Close()
	default:
		return nil, unsupported(r.Op)
	}
}

// The client takes any response for success.
func (a administrator) createTopic(broker string, config topicConfig) error {
	if len(config.Attributes) > 0 {
		return unsupported("topic attributes")
	}
	return a.stock.CreateTopic(context.Background(), admin.WithBrokerAddrCreate(broker),
		admin.WithTopicCreate(config.Name), admin.WithReadQueueNums(config.ReadQueues),
		admin.WithWriteQueueNums(config.WriteQueues), admin.WithPerm(config.Perm), admin.WithOrder(config.Order))
}
