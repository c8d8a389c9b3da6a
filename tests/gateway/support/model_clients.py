"""Calls a gateway with a provider's own client: `model_clients.py openai|anthropic|google URL`.

It prints each answer's text, and how a call under a spent limit ended.
"""

import sys
from collections.abc import Callable

PROMPT = "Say two words"
KEY = "unused"
RETRIES = 8

# Takes a base URL and whether to stream, and gives the answer's text.
Ask = Callable[[str, bool], str]


def openai_client() -> tuple[Ask, type[Exception]]:
    import openai

    def ask(url: str, streamed: bool) -> str:
        chat = openai.OpenAI(base_url=f"{url}/v1", api_key=KEY, max_retries=RETRIES).chat.completions
        message: openai.types.chat.ChatCompletionUserMessageParam = {"role": "user", "content": PROMPT}
        if not streamed:
            return chat.create(model="m", messages=[message]).choices[0].message.content or ""
        # The chunk with the usage has no choices, so this fails if the gateway lets it through.
        chunks = chat.create(model="m", messages=[message], stream=True)
        return "".join(chunk.choices[0].delta.content or "" for chunk in chunks)

    return ask, openai.RateLimitError


def anthropic_client() -> tuple[Ask, type[Exception]]:
    import anthropic

    def ask(url: str, streamed: bool) -> str:
        messages = anthropic.Anthropic(base_url=url, api_key=KEY, max_retries=RETRIES).messages
        message: anthropic.types.MessageParam = {"role": "user", "content": PROMPT}
        if not streamed:
            blocks = messages.create(model="m", max_tokens=5, messages=[message]).content
            return "".join(block.text for block in blocks if block.type == "text")
        with messages.stream(model="m", max_tokens=5, messages=[message]) as stream:
            return "".join(stream.text_stream)

    return ask, anthropic.RateLimitError


def google_client() -> tuple[Ask, type[Exception]]:
    from google import genai

    def ask(url: str, streamed: bool) -> str:
        # It ignores Retry-After, and by default does not retry.
        retries = genai.types.HttpRetryOptions(attempts=RETRIES) if url.endswith("/brief") else None
        options = genai.types.HttpOptions(base_url=url, retry_options=retries)
        with genai.Client(api_key=KEY, http_options=options) as client:
            if not streamed:
                return client.models.generate_content(model="m", contents=PROMPT).text or ""
            chunks = client.models.generate_content_stream(model="m", contents=PROMPT)
            return "".join(chunk.text or "" for chunk in chunks)

    return ask, genai.errors.ClientError


def main(name: str, url: str) -> None:
    ask, refusal = {"openai": openai_client, "anthropic": anthropic_client, "google": google_client}[name]()
    for route in ["roomy", "brief", "brief", "spent"]:
        for streamed in [False, True]:
            try:
                print(route, ask(f"{url}/{route}", streamed))
            except refusal as error:
                print(route, getattr(error, "status_code", None) or getattr(error, "code", None))


if __name__ == "__main__":
    main(*sys.argv[1:])
