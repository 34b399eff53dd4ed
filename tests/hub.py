"""A stand-in for Hugging Face's hub on loopback, and a tiny language model to put on it."""

import hashlib
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

COMMIT = "0" * 40
WORDS = ["<end>", "a", "cat", "naïve", "sees", "the", "dog", "runs"]


@contextmanager
def serving(folder):
    """Serve the folder's files under every model's name; those of `me/old` lack safetensors.

    Yields the environment variables that lead a program there, and the list of its requests.
    """
    requests = []

    class Hub(BaseHTTPRequestHandler):
        def do_GET(self):
            requests.append(f"{self.command} {self.path}")
            file = folder / self.path.rpartition("/")[2]
            exists = file.is_file() and not ("/old/" in self.path and "safetensors" in self.path)
            content = file.read_bytes() if exists else b""
            self.send_response(200 if exists else 404)
            headers = (
                {"ETag": hashlib.sha256(content).hexdigest()}
                if exists
                else {"X-Error-Code": "EntryNotFound"}
            )
            headers |= {"X-Repo-Commit": COMMIT, "Content-Length": len(content)}
            for header in headers.items():
                self.send_header(*header)
            self.end_headers()
            self.wfile.write(content if self.command == "GET" else b"")

        do_HEAD = do_POST = do_GET

        def log_message(self, *arguments):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}"
        try:
            # As the proxy too, so that no request can reach another host.
            yield {"HF_ENDPOINT": url, "https_proxy": url, "no_proxy": "127.0.0.1"}, requests
        finally:
            server.shutdown()


def save_language_model(folder):
    """A GPT-2 with random weights, whose tokens are the `WORDS`."""
    import tokenizers
    import transformers

    backend = tokenizers.Tokenizer(
        tokenizers.models.WordLevel({w: i for i, w in enumerate(WORDS)}, "<end>")
    )
    backend.pre_tokenizer = tokenizers.pre_tokenizers.WhitespaceSplit()
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=backend, eos_token="<end>")
    tokenizer.save_pretrained(folder)
    config = transformers.GPT2Config(
        vocab_size=10, n_positions=16, n_embd=8, n_layer=1, n_head=2, bos_token_id=0, eos_token_id=0
    )
    transformers.GPT2LMHeadModel(config).save_pretrained(folder)
