# It has no limit here, because its limits on a key's tokens need a database.
model_list:
  - model_name: chat
    litellm_params: {model: openai/chat, api_base: "http://127.0.0.1:{{upstream_port}}/v1", api_key: unused}
litellm_settings:
  telemetry: false
general_settings:
  master_key: {{model_key}}
