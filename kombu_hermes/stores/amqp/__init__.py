"""RabbitMQ, on py-amqp. For each task queue Q the broker holds::

Q                   ready messages, declared as PHP declares it
Q-failed            what could not be run, with the reason in headers
Q-delay-125ms, ...  a queue and an exchange for each rung of the ladder in ``delays``
"""
