"""The `serve` subcommand."""

from typing import Annotated, Any

import typer
from typer import Option

from . import options


def serve(
    invocation: typer.Context,
    *,
    target: options.Target = None,
    draft: options.Draft = None,
    pair: options.Pair = None,
    drafter: options.EngineDrafter = "model",
    method: Annotated[
        str,
        Option(
            help="As for generate. auto is sps with a draft length that follows the load. Given a setting "
            "such as --gamma, it is the method that is predicted fastest for a lone request."
        ),
    ] = "auto",
    host: Annotated[str, Option(help="The address to listen on.")] = "127.0.0.1",
    port: Annotated[int, Option(min=0, max=65535, help="0 takes a free one.")] = 8000,
    api_key: Annotated[
        str | None, Option(envvar="SPECBRANCH_API_KEY", help="Clients must send it as a bearer token.")
    ] = None,
    served_model_name: Annotated[
        str | None, Option(help="What clients ask for. Default: the target.")
    ] = None,
    max_batch: Annotated[int, Option(help="Requests that decode together, at most.")] = 16,
    max_queue: Annotated[int, Option(help="Requests that wait, at most. More get status 429.")] = 256,
    max_step_tokens: Annotated[int, Option(help="Tokens in a step. A longer prompt goes in chunks.")] = 512,
    kv_cache_tokens: Annotated[
        int | None, Option(help="The KV cache's size. Default: what a third of the free memory holds.")
    ] = None,
    on_miss: Annotated[
        str, Option(help="After a miss in a batch, a parallel method may skip or redraft its trunk.")
    ] = "skip",
    gamma_by_batch: Annotated[
        str | None,
        Option(help="A draft length for each range of batch sizes, such as 1-4:5,5-16:2,17-:0. 0 is off."),
    ] = None,
    enable_prefix_caching: Annotated[
        bool, Option(help="Reuse the start of a prompt while the KV cache still holds it.")
    ] = True,
    target_device: options.Device = "auto",
    draft_device: options.Device = "auto",
    dtype: options.Dtype = None,
    draft_dtype: options.DraftDtype = None,
    stock: options.Stock = False,
    trust_remote_code: options.TrustRemoteCode = False,
    **settings: Any,
) -> None:
    """Serve a pair behind OpenAI's API, with continuous batching."""
    from ..server.running import serve as run  # which needs the serve extra

    run(**options.given(invocation))
