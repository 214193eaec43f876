from agent_runtime import PriorOutputs

bundle, inputs, saved = "examples/quote.agent", {"sku": "A-1", "quantity": 10}, {}
