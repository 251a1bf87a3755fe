"""A shop on loopback: a host for its files, and its products as each kind of feed."""

import csv
import io
import threading
import zlib
from collections import Counter
from dataclasses import dataclass, field
from email.utils import formatdate
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Self
from xml.sax.saxutils import escape


class _Handler(BaseHTTPRequestHandler):
    protocol_version, wbufsize = "HTTP/1.1", -1
    disable_nagle_algorithm = True
    server: Host

    def do_GET(self) -> None:
        host, name = self.server, self.path[1:].partition("?")[0]
        body = host.files.get(name)
        version = zlib.crc32(body or b"")
        value = {"ETag": f'"{version}"', "Last-Modified": formatdate(version % 10**9, usegmt=True)}.get(host.validator)
        is_same = value and value in (self.headers["If-None-Match"], self.headers["If-Modified-Since"])
        status = 404 if body is None else 304 if is_same else 200
        self.send_response(status)
        if value:
            self.send_header(host.validator, value)
        if status != 304:
            self.send_header("Content-Length", str(len(body or b"")))
        self.end_headers()
        if status == 200:
            host.sent[name] += 1
            self.wfile.write(body)

    def log_message(self, *_: object) -> None:
        pass


class Host(ThreadingHTTPServer):
    request_queue_size = 64

    def __init__(self, validator: str = "ETag") -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url, self.validator = f"http://127.0.0.1:{self.server_port}", validator
        self.files: dict[str, bytes] = {}
        self.sent: Counter[str] = Counter()
        """How often each file's body was sent."""

    def __enter__(self) -> Self:
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self.shutdown()
        self.server_close()


@dataclass
class Product:
    handle: str
    title: str
    prices: dict[str, float]  # by SKU
    images: list[str]
    brand: str = "Acme"
    tags: list[str] = field(default_factory=list)


def _table(rows: list[dict[str, object]], delimiter: str = ",") -> bytes:
    file = io.StringIO()
    writer = csv.DictWriter(file, list({name: None for row in rows for name in row}), delimiter=delimiter)
    writer.writeheader()
    writer.writerows(rows)
    return file.getvalue().encode()


def shopify(products: list[Product]) -> bytes:
    rows: list[dict[str, object]] = []
    for each in products:
        parts = (
            [{"Title": each.title, "Vendor": each.brand, "Tags": ", ".join(each.tags)}],
            [{"Variant SKU": sku, "Variant Price": f"{price:.2f}"} for sku, price in each.prices.items()],
            [{"Image Src": image, "Image Position": place} for place, image in enumerate(each.images, 1)],
        )
        for row in range(max(map(len, parts))):
            cells = {name: cell for part in parts for one in part[row : row + 1] for name, cell in one.items()}
            rows.append({"Handle": each.handle, **cells})
    return _table(rows)


def woocommerce(products: list[Product]) -> bytes:
    parents: list[dict[str, object]] = [
        {"ID": number, "Type": "variable", "SKU": each.handle, "Name": each.title, "Brands": each.brand}
        | {"Tags": ", ".join(each.tags), "Images": ", ".join(each.images)}
        for number, each in enumerate(products, 1)
    ]
    variations: list[dict[str, object]] = [
        {"Type": "variation", "SKU": sku, "Name": f"{each.title} - {sku}", "Regular price": price}
        | {"Parent": f"id:{number}" if number % 2 else each.handle}
        for number, each in enumerate(products, 1)
        for sku, price in each.prices.items()
    ]
    return _table(parents + variations)


def _offers(products: list[Product]) -> list[dict[str, object]]:
    return [
        {"id": sku, "item_group_id": each.handle, "title": each.title, "brand": each.brand, "price": f"{price:.2f} NZD"}
        | {"image_link": each.images[0], "additional_image_link": ",".join(each.images[1:])}
        for each in products
        for sku, price in each.prices.items()
    ]


def merchant_table(products: list[Product]) -> bytes:
    return _table(_offers(products), "\t")


def merchant_xml(products: list[Product]) -> bytes:
    items = (
        "".join(
            f"<g:{name}>{escape(value)}</g:{name}>"
            for name, cell in offer.items()
            for value in (str(cell).split(",") if name == "additional_image_link" else [str(cell)])
        )
        for offer in _offers(products)
    )
    channel = "<title>Shop</title>" + "".join(f"<item>{item}</item>\n" for item in items)
    return f'<rss xmlns:g="http://base.google.com/ns/1.0" version="2.0"><channel>{channel}</channel></rss>'.encode()


FEEDS = {"shopify.csv": shopify, "woo.csv": woocommerce, "merchant.tsv": merchant_table, "merchant.xml": merchant_xml}
