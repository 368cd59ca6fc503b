from turngate.rpc.registry import Registry

family = Registry()
