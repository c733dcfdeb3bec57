"""The app of these tests. Like its user's, it imports nothing of ours."""

TASKS = """
    from celery.exceptions import Reject

    @app.task(name="add")
    def add(a, b):
        return a + b

    @app.task(name="total")
    def total(numbers):
        return sum(numbers)

    @app.task(name="record")
    def record(value):
        note(value)

    @app.task(name="hold")
    def hold(name):
        note(name)
        gate(name)

    @app.task(name="fail")
    def fail(*_):
        raise KeyError("on purpose")

    @app.task(name="overrun")
    def overrun():
        gate("never")

    @app.task(name="progress", bind=True)
    def progress(self, name):
        self.update_state(state="PROGRESS", meta={"done": 1})
        gate(name)

    @app.task(name="now")
    def now():
        return time.time()

    @app.task(name="nap", acks_late=True)
    def nap():
        time.sleep(0.02)

    @app.task(name="route", bind=True)
    def route(self, retries=0):
        if self.request.retries < retries:
            raise self.retry(countdown=0.05)
        info = self.request.delivery_info
        return [self.request.retries, info["routing_key"], info["priority"]]

    @app.task(name="reject", bind=True, acks_late=True)
    def reject(self, requeue):
        if not self.request.delivery_info["redelivered"]:
            raise Reject("on purpose", requeue=requeue)
        return "redelivered"

    @app.task(name="die", bind=True, acks_late=True, reject_on_worker_lost=True)
    def die(self):
        if not self.request.delivery_info["redelivered"]:
            os.kill(os.getpid(), signal.SIGKILL)
        return "redelivered"

    @app.task(name="fan_out", bind=True)
    def fan_out(self, count):
        from celery import group
        return self.replace(group(add.s(number, 1) for number in range(count)) | total.s())

    @app.task(name="recruit", bind=True)
    def recruit(self):
        self.add_to_chord(add.s(10, 10))
        return 1
"""
