from pathlib import Path

BASE_DIR = Path(__file__).resolve().parent.parent

SECRET_KEY = "only for this example"
ALLOWED_HOSTS = ["127.0.0.1", "localhost"]
INSTALLED_APPS = ["shop"]
ROOT_URLCONF = "shop.views"
DATABASES = {"default": {"ENGINE": "django.db.backends.sqlite3", "NAME": BASE_DIR / "db.sqlite3"}}

CELERY_BROKER_URL = CELERY_RESULT_BACKEND = f"hermes://{BASE_DIR}/queues"
CELERY_TASK_ACKS_LATE = True
CELERY_TASK_REJECT_ON_WORKER_LOST = True

TASKS = {"default": {"BACKEND": "django_tasks_celery.CeleryBackend"}}
CELERY_RESULT_EXTENDED = True  # django.tasks needs it to read a result.
