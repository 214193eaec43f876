# From the repository's root: ecp run -m examples/async_python_demo/manifest.yaml
manifest_version: v1
name: Async demo
target: .venv/bin/python examples/async_python_demo/agent.py
require_capabilities: true
scenarios:
  - name: Looks up two parts
    steps:
      - input: Do you have A-1 or B-2?
        graders:
          - {type: text_match, condition: equals, value: "A-1: 12 in stock; B-2: 0 in stock"}
          - {type: tool_usage, tool_name: check_stock, arguments: {sku: A-1}}
          - {type: tool_usage, tool_name: check_stock, arguments: {sku: B-2}}
      - input: And the other one?
        graders:
          - {type: text_match, field: evaluation_context, condition: contains, value: Question 2}
  - name: Starts afresh
    steps:
      - input: Hello
        graders:
          - {type: text_match, condition: contains, value: Which part}
          - {type: text_match, field: evaluation_context, condition: contains, value: Question 1}
