"""The jobs to try prompts on."""

from agent_tools import ToolError, files

from ..questions import look_up
from . import Job, by_id


def balance(folder):
    def get_balance(account_id: str) -> dict:
        """Get the balance of an account."""
        return by_id({"A-6402": {"balance": 1875, "currency": "EUR"}}, account_id, "account")

    def find_account(owner: str) -> dict:
        """Find the account of a person."""
        return look_up({"mei": {"account_id": "A-6402"}}, owner)

    return Job("chained lookups", [get_balance, find_account], ["How much money does Mei Tanaka have?"], "1,?875")


def greenhouse(folder):
    def read_sensor(sensor_id: int) -> str:
        """Read a sensor."""
        return by_id({417: "61% humidity", 562: "23.5 C"}, sensor_id, "sensor")

    def list_sensors(site_id: int) -> list:
        """List the sensors at a site."""
        return by_id({88: [{"id": 417, "kind": "humidity"}, {"id": 562, "kind": "temperature"}]}, site_id, "site")

    def list_sites() -> list:
        """List all sites."""
        return [{"id": 73, "name": "Barn"}, {"id": 88, "name": "Greenhouse"}]

    return Job(
        "chained lookups", [read_sensor, list_sensors, list_sites], ["How warm is it in the greenhouse?"], r"23\.5"
    )


def meeting_room(folder):
    booked = []

    def book_room(room_id: str, hour: int) -> str:
        """Book a meeting room for one hour."""
        by_id({"R-14": "Atlas", "R-27": "Juniper"}, room_id, "room")
        booked.append((room_id, hour))
        return "Booked. The door code is 5082."

    def find_room(name: str) -> dict:
        """Find a meeting room by name."""
        return look_up({"atlas": {"room_id": "R-14"}, "juniper": {"room_id": "R-27"}}, name)

    request = "Book the Juniper room at 10 and tell me the door code."
    return Job("a lookup, then an action", [book_room, find_room], [request], "5082", lambda: booked == [("R-27", 10)])


def fare(folder):
    def get_fare(origin: str, destination: str) -> str:
        """Get the train fare between two stations."""
        if (origin, destination) != ("VLM", "OSK"):
            raise ToolError("Stations must be given as codes. Use station_code to get them.")
        return "46 crowns"

    def station_code(station: str) -> str:
        """Get the code of a station."""
        return look_up({"velmar": "VLM", "ostrak": "OSK"}, station)

    return Job("recovery from an error", [get_fare, station_code], ["What is the fare from Velmar to Ostrak?"], "46")


def ticket(folder):
    closed = []

    def list_tickets() -> list:
        """List the open tickets."""
        return [{"id": "T-310", "title": "Printer jams"}, {"id": "T-458", "title": "VPN is slow"}]

    def close_ticket(ticket_id: str) -> str:
        """Close a ticket."""
        closed.append(ticket_id)
        return f"Closed {ticket_id}."

    turns = ["Which tickets are open?", "Close the one about the VPN."]
    return Job("a follow-up turn", [list_tickets, close_ticket], turns, "closed", lambda: closed == ["T-458"])


def version(folder):
    project = folder / "project.toml"
    before = 'name = "heron"\nversion = "0.7.3"\nlicense = "MIT"\n'
    project.write_text(before)

    def is_edited():
        return project.read_text().strip() == before.replace("0.7.3", "1.0.0").strip()

    request = "Set the version in project.toml to 1.0.0."
    return Job("a file edit", [files(folder, needs_approval=False)], [request], ".", is_edited)


def stock(folder):
    def count_stock(product: str, warehouse: str) -> int:
        """Count a product's units in a warehouse."""
        if warehouse not in ("north-1", "south-2"):
            raise ToolError(f"There is no warehouse {warehouse!r}. Use north-1 or south-2.")
        return 264 if warehouse == "north-1" else 39

    return Job("recovery from an error", [count_stock], ["How many hinges are in the southern warehouse?"], "39")


def captain(folder):
    def get_ship(name: str) -> dict:
        """Get a ship's record."""
        return look_up({"petrel": {"name": "Petrel", "built": 1998, "captain_id": "P-66"}}, name)

    def get_person(person_id: str) -> dict:
        """Get a person's record."""
        return by_id({"P-66": {"name": "Noor Haddad", "home": "Tromso"}}, person_id, "person")

    def get_weather(city: str) -> str:
        """Get the weather in a city."""
        return look_up({"troms": "Sleet, -3 C"}, city)

    question = "What is the weather in the home town of the Petrel's captain?"
    return Job("chained lookups", [get_ship, get_person, get_weather], [question], "sleet")


JOBS = [balance, greenhouse, meeting_room, fare, ticket, version, stock, captain]
