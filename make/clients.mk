# The suites that run RocketMQ's own clients and tools.

CLIENT_SUITES := $(CONFORMANCE) spring-client go-client cpp-client
GRPC_SUITES := grpc-java grpc-go grpc-python grpc-node
SECURED_JAVA := $(JAVA_CLIENTS:%=secured-java-%)
SECURED_CLIENTS = $(MAVEN) test --also-make -Dtest=SecuredClients -Dsurefire.failIfNoSpecifiedTests=false

.PHONY: $(FLASH_SALES) clients clients-on-apache $(CLIENT_SUITES) $(TOOLS_SUITES) grpc-sdks $(GRPC_SUITES)
.PHONY: test-security $(SECURED_JAVA) secured-binary-headers secured-grpc-java secured-go

$(FLASH_SALES): flash-sale-%: tested-broker java-tools
	$(MAVEN) test --projects flash-sale --also-make -Drocketmq.version=$*

clients: $(CLIENT_SUITES) ## Run the Java, Spring, Go and C++ clients' suites; BROKER=apache compares

clients-on-apache:
	$(MAKE) clients BROKER=apache

$(CLIENT_SUITES): $(if $(filter apache,$(BROKER)),java-tools,tested-broker)

$(CONFORMANCE): conformance-%: java-tools
	$(MAVEN) test --projects conformance --also-make -Drocketmq.version=$* -Dbroker=$(BROKER)

spring-client: java-tools
	$(MAVEN) test --projects spring --also-make -Dbroker=$(BROKER)

go-client:
	@scripts/require go python
	tests/with_broker.py $(BROKER) go -C tests/go test -count=1 -parallel=16 .

$(PYTHON_TOOLS)/cpp-client: PACKAGES := --requirement tests/cpp/requirements.txt
$(PYTHON_TOOLS)/cpp-client: tests/cpp/requirements.txt

# The library writes its logs under HOME.
cpp-client: $(PYTHON_TOOLS)/cpp-client
	tests/with_broker.py $(BROKER) env HOME=$(abspath $<) $</bin/python -B tests/cpp/test_client.py -v

$(TOOLS_SUITES): test-tools-%: tested-broker java-tools
	$(MAVEN) test --projects tools --also-make -Drocketmq.version=$*

grpc-sdks: $(GRPC_SUITES) ## Run the RocketMQ 5 SDKs' suites: Java, Go, Python and Node

$(GRPC_SUITES): tested-broker

grpc-java: java-tools
	$(MAVEN) test --projects grpc --also-make

# These SDKs write their logs under HOME, or where they are told.
grpc-go:
	@scripts/require go python
	tests/with_broker.py $(GRPC_BROKER) env rocketmq.client.logRoot=$(abspath target/go-logs) go -C tests/grpc/go test -count=1 .

$(PYTHON_TOOLS)/grpc-python: PACKAGES := --requirement tests/grpc/python/requirements.txt
$(PYTHON_TOOLS)/grpc-python: tests/grpc/python/requirements.txt
grpc-python: $(PYTHON_TOOLS)/grpc-python
	tests/with_broker.py $(GRPC_BROKER) env HOME=$(abspath $<) $</bin/python -B tests/grpc/python/test_sdk.py -v

grpc-node: tests/grpc/node/node_modules
	@scripts/require python
	tests/with_broker.py $(GRPC_BROKER) env HOME=$(abspath target/node-logs) node --test --test-force-exit tests/grpc/node/sdk.test.js

test-security: $(SECURED_JAVA) secured-binary-headers secured-grpc-java secured-go ## Run stock clients and mqadmin with credentials, over TLS where they can
	$(MAKE) go-client cpp-client BROKER=secured
	$(MAKE) grpc-go grpc-python grpc-node GRPC_BROKER=secured

$(SECURED_JAVA): secured-java-%: tested-broker java-tools
	$(SECURED_CLIENTS) --projects tools -Drocketmq.version=$*

secured-binary-headers: tested-broker java-tools
	$(SECURED_CLIENTS) --projects tools -Drocketmq.serialize.type=ROCKETMQ

secured-go: tested-broker
	@scripts/require go python
	tests/with_broker.py tls-only go -C tests/go/tls test -count=1 .

secured-grpc-java: tested-broker java-tools
	$(SECURED_CLIENTS) --projects grpc
