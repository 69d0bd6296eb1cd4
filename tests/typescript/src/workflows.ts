import { proxyActivities } from '@temporalio/workflow';
import type { createActivities } from './activities';

// Longer than the test waits, so a task lost in a hand-over cannot be hidden by a retry.
const { reserveSlot, publish } = proxyActivities<ReturnType<typeof createActivities>>({
  startToCloseTimeout: '10 minutes',
});

export async function approveArticle(article: string): Promise<string[]> {
  return [await reserveSlot(article), await publish(article)];
}
