from app import add, total
from celery import chord

print("add:", add.delay(2, 3).get(timeout=30))
print("later:", add.apply_async((1, 1), countdown=0.5).get(timeout=30))
print("chord:", chord(add.s(n, n) for n in range(10))(total.s()).get(timeout=30))
