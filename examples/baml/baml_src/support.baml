generator python {
  output_type "python/pydantic"
  output_dir "../"
  version "0.226.0"
}

client<llm> Model {
  provider "openai-generic"
  options {
    base_url env.OPENAI_BASE_URL
    api_key env.OPENAI_API_KEY
    model "gpt-6.1-terra"
  }
}

class LookUpOrder {
  action "look_up_order"
  number int @description("The order's number")
}

class Answer {
  action "answer"
  text string @description("The reply to the customer")
}

class Turn {
  role string
  text string
}

function NextStep(turns: Turn[]) -> LookUpOrder | Answer {
  client Model
  prompt #"
    {{ _.role("system") }}
    You answer a shop's customers. Look an order up before you say anything about it.
    {{ ctx.output_format }}
    {% for turn in turns %}
    {{ _.role(turn.role) }}
    {{ turn.text }}
    {% endfor %}
  "#
}
