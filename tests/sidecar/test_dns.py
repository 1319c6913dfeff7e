import asyncio
import socket
import struct

A, AAAA = 1, 28
NO_ERROR, NO_SUCH_NAME = 0, 3


def query(name, kind=A):
    labels = b"".join(bytes([len(label)]) + label.encode() for label in name.split("."))
    return struct.pack(">6H", 7, 0x0100, 1, 0, 0, 0) + labels + struct.pack(">BHH", 0, kind, 1)


async def look_up(proxy, name, kind=A):
    """The response's code and IPv4 addresses."""
    question = query(name, kind)
    with socket.socket(type=socket.SOCK_DGRAM) as client:
        client.setblocking(False)
        client.sendto(question, proxy.dns)
        response = await asyncio.get_running_loop().sock_recv(client, 512)
    number, flags, _, count = struct.unpack_from(">4H", response)
    assert (number, flags >> 15, response[12 : len(question)]) == (7, 1, question[12:])
    records = list(struct.iter_unpack(">HHHIH4s", response[len(question) :]))
    assert len(records) == count
    return flags & 15, [socket.inet_ntoa(record[-1]) for record in records]


def spray(proxy, packets):
    with socket.socket(type=socket.SOCK_DGRAM) as client:
        for packet in packets:
            client.sendto(packet, proxy.dns)


async def test_compose_names_resolve_and_no_others(puppet):
    proxy, _ = await puppet(hosts={"My_DB": ["10.0.0.2", "10.0.0.3"]})
    spray(proxy, [*(query("my_db")[:size] for size in range(23)), b"\0" * 5 + b"\1" + b"\0" * 6 + b"\xc0\x0c"])
    assert await look_up(proxy, "my_Db") == (NO_ERROR, ["10.0.0.2", "10.0.0.3"])
    assert await look_up(proxy, "my_db", AAAA) == (NO_ERROR, [])
    assert await look_up(proxy, "example.com") == (NO_SUCH_NAME, [])


async def test_the_worker_is_asked_about_other_plain_names(puppet):
    asked = []

    async def resolve(name):
        asked.append(name)
        return ["192.0.2.1"] if name == "example.com" else []

    proxy, _ = await puppet(resolve=resolve, hosts={"db": ["10.0.0.2"]})
    assert await look_up(proxy, "Example.com") == (NO_ERROR, ["192.0.2.1"])
    assert await look_up(proxy, "example.com", AAAA) == (NO_ERROR, [])
    assert await look_up(proxy, "db") == (NO_ERROR, ["10.0.0.2"])
    assert await look_up(proxy, "other.example") == await look_up(proxy, "a b\n") == (NO_SUCH_NAME, [])
    assert asked == ["example.com", "other.example"]


async def test_a_flood_of_questions_does_not_reach_the_worker(puppet):
    asked = []

    async def resolve(name):
        asked.append(name)
        await asyncio.Event().wait()

    proxy, box = await puppet(resolve=resolve, hosts={"db": ["10.0.0.2"]})
    spray(proxy, [query(f"host{number}") for number in range(100)])
    assert await look_up(proxy, "db") == (NO_ERROR, ["10.0.0.2"])
    call = asyncio.create_task(box.exec("true"))
    proxy.send({"type": "result", "id": (await proxy.request())["id"], "code": 0})
    assert await call == (0, b"", b"")
    assert len(asked) == 16


async def test_a_service_with_no_network_leaves_the_resolvers_port_free(puppet):
    proxy, _ = await puppet()
    with socket.socket(type=socket.SOCK_DGRAM) as own:
        own.bind(proxy.dns)
        assert own.getsockname() == proxy.dns
