"""The listener at a URL. Neither a batch nor a header goes to any origin but that URL's.

Its errors give the origin and the status alone: a path, a query or an answer may hold a secret.
"""

import logging
import re
import time
from collections.abc import Mapping
from email.utils import mktime_tz, parsedate_tz

import httpx

from thinghistory.core.errors import InvalidValueError
from thinghistory.forwarding.errors import ListenerError, RefusedError
from thinghistory.forwarding.messages import Batch

LONGEST_RETRY_AFTER = 3600.0

_REFUSALS = (400, 413, 422)
_REPEATING_REDIRECTS = (307, 308)  # any other would turn the POST into a GET
_MOST_REDIRECTS = 5
_LONGEST_ANSWER = 1 << 16

# httpx logs each URL in full.
logging.getLogger("httpx").addFilter(lambda record: not (record.threadName or "").startswith("thinghistory"))


class HttpListener:
    def __init__(self, url: str, headers: Mapping[str, str], timeout: float) -> None:
        try:
            self._url = httpx.URL(url)
        except httpx.InvalidURL, ValueError:
            raise InvalidValueError("a listener's URL has a host that is not valid") from None
        self.origin = _origin(self._url)
        self._headers = headers
        self._client = httpx.Client(timeout=timeout)

    def __call__(self, batch: Batch) -> None:
        url = self._url
        for _ in range(_MOST_REDIRECTS):
            answer = self._post(url, batch)
            moved = answer.next_request if answer.status_code in _REPEATING_REDIRECTS else None
            if moved is None or _origin(moved.url) != self.origin:
                break
            url = moved.url.copy_with(userinfo=self._url.userinfo)
        if not answer.is_success:
            raise self._failure(answer)

    def close(self) -> None:
        self._client.close()

    def _post(self, url: httpx.URL, batch: Batch) -> httpx.Response:
        headers = httpx.Headers({"Content-Type": batch.content_type, "Idempotency-Key": batch.key})
        headers.update(self._headers)
        try:
            with self._client.stream("POST", url, content=batch.body, headers=headers) as answer:
                for _ in answer.iter_raw():  # an answer that is read to its end frees the connection
                    if answer.num_bytes_downloaded > _LONGEST_ANSWER:
                        break
                return answer
        except httpx.HTTPError as error:
            cause = f": {error}" if isinstance(error, httpx.NetworkError) else ""
            raise ListenerError(f"{self.origin} gave no answer ({type(error).__name__}{cause})") from None

    def _failure(self, answer: httpx.Response) -> Exception:
        status = answer.status_code
        message = f"{self.origin} answered {status} {httpx.codes.get_reason_phrase(status)}".strip()
        if status in _REFUSALS:
            return RefusedError(message)
        if answer.next_request:
            message += (
                f", to {_origin(answer.next_request.url)}: if that is right, correct the listener's URL"
            )
        return ListenerError(message, _retry_after(answer.headers))


def _origin(url: httpx.URL) -> str:
    return f"{url.scheme}://{url.netloc.decode()}"


def _retry_after(headers: httpx.Headers) -> float:
    """Returns the seconds that the header asks for. A date goes by the listener's clock, not ours."""
    text = headers.get("Retry-After", "")
    if re.fullmatch(r"[0-9]+(\.[0-9]+)?", text):
        return min(float(text), LONGEST_RETRY_AFTER)
    date, sent = parsedate_tz(text), parsedate_tz(headers.get("Date", ""))
    now = mktime_tz(sent) if sent else time.time()
    return min(max(mktime_tz(date) - now, 0), LONGEST_RETRY_AFTER) if date else 0
