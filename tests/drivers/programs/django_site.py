"""A Django site with the stock apps. Its argument is a DSN, and each line of its input names a step."""

import json
import sys
from urllib.parse import urlsplit

import django
from django.apps import apps
from django.conf import settings
from django.core.management import call_command
from django.db import IntegrityError, InternalError, OperationalError, transaction
from django.db.models import Count, F, Value
from django.db.models.functions import Concat


def migrate():
    call_command("migrate", verbosity=0)
    return apps.get_model("auth.Permission").objects.count()


def edit():
    users, groups = apps.get_model("auth.User").objects, apps.get_model("auth.Group").objects
    users.bulk_create(users.model(username=f"user{n}") for n in range(150))
    staff, _ = groups.get_or_create(name="staff")
    staff.user_set.add(*users.filter(id__lte=5))
    with transaction.atomic():
        user = users.select_for_update().get(username="user1")
        user.email = "one@example.com"
        user.save()
        try:
            with transaction.atomic():
                users.create(username="user1")
        except IntegrityError:
            users.update_or_create(username="user2", defaults={"is_staff": True})
    deleted = users.filter(username="user3").delete()
    rows = users.annotate(teams=Count("groups")).order_by("id").values_list("username", "email", "is_staff", "teams")
    return [deleted, list(rows.iterator(chunk_size=40))]


def edit_atomically():
    with transaction.atomic():
        return edit()


def mark():
    with transaction.atomic():
        return apps.get_model("auth.User").objects.update(last_name=Concat(F("last_name"), Value("!")))


def main(dsn):
    url = urlsplit(dsn)
    database = {"NAME": url.path[1:], "USER": url.username, "PASSWORD": url.password, "HOST": url.hostname}
    settings.configure(
        DATABASES={"default": {"ENGINE": "django.db.backends.postgresql", "PORT": url.port, **database}},
        INSTALLED_APPS=[f"django.contrib.{app}" for app in ("admin", "auth", "contenttypes", "sessions")],
    )
    django.setup()
    for step in sys.stdin:
        try:
            answer = globals()[step.strip()]()
        except (OperationalError, InternalError) as error:
            answer = str(error)
        print(json.dumps(answer), flush=True)


if __name__ == "__main__":
    main(sys.argv[1])
