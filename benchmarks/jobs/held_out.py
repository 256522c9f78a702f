"""The jobs that are scored. A job that has been used to change the guidance moves to the tuning set."""

from agent_tools import ToolError

from ..questions import look_up
from . import Job, by_id, file_edit


def gate(folder):
    def find_booking(surname: str) -> dict:
        """Find a passenger's booking."""
        return look_up({"novak": {"passenger": "Petra Novak", "flight": "QL482", "seat": "14C"}}, surname)

    def flight_status(flight: str) -> dict:
        """Current status of a flight, by its number."""
        return by_id({"QL482": {"departs": "18:25", "gate": "B37"}}, flight, "flight")

    return Job("chained lookups", [find_booking, flight_status], ["Which gate does Petra Novak leave from?"], "B37")


def invoice(folder):
    def search_companies(query: str) -> list:
        """Search the client companies by name."""
        return [{"id": 5108, "name": "Halden Marine"}] if "halden" in query.lower() else []

    def list_invoices(company_id: int) -> list:
        """List a company's invoices."""
        invoices = [{"id": "INV-771", "status": "paid"}, {"id": "INV-806", "status": "unpaid"}]
        return by_id({5108: invoices}, company_id, "company")

    def get_invoice(invoice_id: str) -> dict:
        """Get the details of an invoice."""
        invoices = {"INV-771": {"total": 920, "due": "2 May"}, "INV-806": {"total": 3465, "due": "19 June"}}
        return by_id(invoices, invoice_id, "invoice")

    question = "How much is Halden Marine's unpaid invoice?"
    return Job("chained lookups", [search_companies, list_invoices, get_invoice], [question], "3,?465")


def teacher(folder):
    def get_course(title: str) -> dict:
        """Look up a course by its title."""
        return look_up({"ceramics": {"title": "Ceramics", "day": "Tuesday", "teacher_id": "T-93"}}, title)

    def get_teacher(teacher_id: str) -> dict:
        """Look up a teacher."""
        return by_id({"T-93": {"name": "Ruth Adeyemi", "email": "radey@example.org"}}, teacher_id, "teacher")

    question = "I need the email address of whoever teaches Ceramics."
    return Job("chained lookups", [get_teacher, get_course], [question], "radey@example.org")


def supplier(folder):
    def find_product(name: str) -> str:
        """Find a product in the catalogue."""
        return look_up({"hose": "Garden hose, 20 m. SKU GH-2041."}, name)

    def product_supplier(sku: str) -> str:
        """Name the supplier of a product."""
        return by_id({"GH-2041": "Brandt & Vos"}, sku, "product")

    def supplier_phone(supplier: str) -> str:
        """Get a supplier's phone number."""
        return look_up({"brandt": "555-0173"}, supplier)

    question = "What is the phone number of the supplier of our garden hose?"
    return Job("chained lookups", [find_product, product_supplier, supplier_phone], [question], "555-0173")


def lamp(folder):
    switched = []
    devices = {"dev-31": "Kitchen light", "dev-47": "Porch light", "dev-58": "Bedroom fan"}

    def list_devices() -> list:
        """List the devices in the house."""
        return [{"device_id": key, "name": name} for key, name in devices.items()]

    def set_power(device_id: str, on: bool) -> str:
        """Switch a device on or off."""
        name = by_id(devices, device_id, "device")
        switched.append((device_id, on))
        return f"{name} is now {'on' if on else 'off'}."

    tools, request = [list_devices, set_power], "Turn off the porch light."
    return Job("a lookup, then an action", tools, [request], "off", lambda: switched == [("dev-47", False)])


def message(folder):
    sent = []

    def send_sms(number: str, text: str) -> str:
        """Send a text message to a phone number."""
        if number != "555-0148":
            raise ToolError(f"{number!r} is not a number in service.")
        sent.append(text)
        return "Sent."

    def find_contact(name: str) -> dict:
        """Find a person in the address book."""
        return look_up({"jonas": {"name": "Jonas Weil", "mobile": "555-0148"}}, name)

    tools, request = [send_sms, find_contact], "Text Jonas that dinner is at eight."
    return Job("a lookup, then an action", tools, [request], ".", lambda: len(sent) == 1 and "inner" in sent[0])


def rainfall(folder):
    def rainfall_on(date: str) -> str:
        """Get the rainfall that our station measured on a date."""
        if date != "14.03.2025":
            raise ToolError(f"Cannot read the date {date!r}. Write it as DD.MM.YYYY.")
        return "27 mm"

    return Job("recovery from an error", [rainfall_on], ["How much rain fell on 14 March 2025?"], "27")


def table(folder):
    def count_rows(table: str) -> int:
        """Count the rows of a database table."""
        if table not in ("crm_clients", "shop_orders"):
            raise ToolError(f"No such table: {table}")
        return 8214 if table == "shop_orders" else 377

    def list_tables() -> list:
        """List the tables in the database."""
        return ["crm_clients", "shop_orders"]

    return Job("recovery from an error", [count_rows, list_tables], ["How many orders are in the database?"], "8,?214")


def hotel(folder):
    booked = []
    hotels = [{"id": "H-12", "name": "The Anchor", "price": 140}, {"id": "H-65", "name": "Villa Sole", "price": 95}]

    def search_hotels(city: str) -> list:
        """Search for hotels in a city."""
        return look_up({"trieste": hotels}, city)

    def book_hotel(hotel_id: str, nights: int) -> str:
        """Book a room from tonight."""
        by_id({each["id"]: each for each in hotels}, hotel_id, "hotel")
        booked.append((hotel_id, nights))
        return "Confirmed. The booking number is 70419."

    turns = ["Find me a hotel in Trieste.", "Book the cheaper one for two nights. What is the booking number?"]
    return Job("a follow-up turn", [search_hotels, book_hotel], turns, "70419", lambda: booked == [("H-65", 2)])


def holidays(folder):
    def find_employee(name: str) -> dict:
        """Find an employee by name."""
        return look_up({"lucia": {"employee_id": 3071}, "omar": {"employee_id": 4490}}, name)

    def leave_balance(employee_id: int) -> str:
        """The days of leave that an employee has left."""
        return by_id({3071: "11 days", 4490: "23 days"}, employee_id, "employee")

    turns = ["How many days of leave does Lucia Ferri have left?", "And Omar Said?"]
    return Job("a follow-up turn", [find_employee, leave_balance], turns, "23")


def log_level(folder):
    before = "name: relay\nlog_level: warning\nretries: 3\n"
    request = "In config.yaml, set the log level to debug."
    return file_edit(folder / "config.yaml", before, before.replace("warning", "debug"), request)


def meeting_day(folder):
    before = "# Planning meeting\n\nDay: Wednesday\nRoom: 4B\nBring last month's figures.\n"
    request = "The meeting has moved to Friday. Please update notes.md."
    return file_edit(folder / "notes.md", before, before.replace("Wednesday", "Friday"), request)


JOBS = [gate, invoice, teacher, supplier, lamp, message, rainfall, table, hotel, holidays, log_level, meeting_day]
